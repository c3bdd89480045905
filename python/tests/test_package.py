"""The package as it is installed: its stubs, its entry point and its command."""

import importlib.metadata
import signal
import subprocess
import sys
from pathlib import Path

import persica
from ranks import TIME_LIMIT


def test_the_stubs_match_the_native_module(tmp_path):
    # stubtest reads stubs from the working directory.
    (tmp_path / "persica").mkdir()
    (tmp_path / "persica/__init__.pyi").touch()
    (tmp_path / "persica/_native.pyi").symlink_to(f"{persica.__path__[0]}/_native.pyi")
    subprocess.run([sys.executable, "-P", "-m", "mypy.stubtest", "persica._native"], cwd=tmp_path, check=True)


def test_the_package_needs_nothing_else():
    code = "import persica, sys; print({'numpy', 'torch'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
    assert not importlib.metadata.requires("persica-rdma")
    assert importlib.metadata.version("persica-rdma") == persica.__version__


def test_the_command_gives_the_status_of_a_failed_rank(tmp_path):
    (tmp_path / "persica.py").write_text("raise SystemExit('not the package')")
    command = ["persica", "run", "-np", "2", "sh", "-c", "exit 7"]
    assert subprocess.run(command, cwd=tmp_path, timeout=TIME_LIMIT).returncode == 7


def test_the_command_passes_ctrl_c_to_its_ranks():
    signal.signal(signal.SIGINT, signal.default_int_handler)
    command = ["persica", "run", "-n", "1", "sh", "-c", "echo started; exec sleep 100"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as launcher:
        assert "started" in launcher.stdout.readline()
        launcher.send_signal(signal.SIGINT)
        assert "Traceback" not in launcher.communicate(timeout=TIME_LIMIT)[1]
    assert launcher.returncode == 128 + signal.SIGINT


def test_the_manuals_first_program_runs():
    manual = (Path(__file__).parents[2] / "docs/python.md").read_text()
    program = manual.split("```python\n")[1].split("```")[0]
    subprocess.run(["persica", "run", "-n", "3", sys.executable, "-c", program], check=True, timeout=TIME_LIMIT)
