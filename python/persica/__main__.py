"""The `persica` command."""

import signal
import sys

from persica._native import run_command


def main() -> int:
    # Python's handler would never get to run, and ranks would inherit a signal that Python ignores.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    # With -P, a file in the working directory cannot stand in for this package.
    return run_command(["persica", *sys.argv[1:]], [sys.executable, "-P", "-m", "persica"])


if __name__ == "__main__":
    sys.exit(main())
