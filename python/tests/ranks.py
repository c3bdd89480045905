"""Runs a test function on each rank of a job. As a program, this file is one such rank."""

import importlib
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path

import pytest

import persica

TIME_LIMIT = 120
WITH_SIMULATED_GPU = str(Path(__file__).parents[2] / "tests/with-simulated-gpu")


def launch(command: list[str], environments: list[dict[str, str]], statuses: Mapping[int, int] | None = None) -> None:
    """Runs a process for each environment. Unlike `persica run`, it lets the others go on when one dies."""
    with tempfile.TemporaryFile("a+") as log:
        processes = [subprocess.Popen(command, env=os.environ | it, stdout=log, stderr=log) for it in environments]
        deadline = time.monotonic() + TIME_LIMIT
        try:
            found = [process.wait(max(deadline - time.monotonic(), 0)) for process in processes]
        finally:
            for process in processes:
                process.kill()
                process.wait()
            log.seek(0)
            print(log.read())
    assert found == [(statuses or {}).get(rank, 0) for rank in range(len(processes))]


def on_ranks(size: int, *, gpu: bool = False, statuses: Mapping[int, int] | None = None):
    """Makes a test of `body(job)`, on shared memory and on TCP. `statuses` has the ranks that do not exit with 0."""

    def decorate(body: Callable[[persica.Job], None]):
        @pytest.mark.parametrize("transport", ["shm,tcp", "tcp"])
        def test(transport: str) -> None:
            command = [WITH_SIMULATED_GPU] * gpu + [sys.executable, __file__, body.__module__, body.__name__]
            common = {
                "PERSICA_SIZE": str(size),
                "PERSICA_RENDEZVOUS": "127.0.0.1:7471",
                "PERSICA_SECRET": os.urandom(16).hex(),
                "PERSICA_TRANSPORT": transport,
                "OMP_NUM_THREADS": "1",
            }
            launch(command, [common | {"PERSICA_RANK": str(rank)} for rank in range(size)], statuses)

        test.body = body
        test.meets_at_the_end = statuses is None
        return test

    return decorate


def main(module: str, name: str) -> None:
    test = getattr(importlib.import_module(module), name)
    with persica.Job() as job:
        test.body(job)
        if test.meets_at_the_end:
            job.barrier()


if __name__ == "__main__":
    main(*sys.argv[1:])
