import os
import subprocess

import pytest

import persica


@pytest.fixture(autouse=True)
def network_with_only_loopback() -> None:
    os.unshare(os.CLONE_NEWNET)
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)


@pytest.fixture
def job(network_with_only_loopback):
    """A job of this process alone."""
    with persica.Job() as job:
        yield job
