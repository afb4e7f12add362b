import os
import secrets
from pathlib import Path

import pytest
from pronk.launch.run.run import configure_torch
from running import MARK, Command, marked_processes, wait_for

configure_torch()


@pytest.fixture(autouse=True)
def sandbox(tmp_path, monkeypatch, request):
    """Each test has its own working and home folder, and must leave no process behind."""
    import torch

    torch.set_num_threads(1)
    torch.manual_seed(0)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    folders = *map(str, Path(__file__).parent.glob("support/[a-z]*")), str(request.path.parent)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(folders), prepend=os.pathsep)
    monkeypatch.setenv(MARK, secrets.token_hex(8))
    monkeypatch.setenv("PYTHONFAULTHANDLER", "1")  # A command that crashes then says where.
    yield
    try:
        for command in Command.started:
            command.kill()
        if Command.started or (tmp_path / "run").exists():
            wait_for(lambda: not marked_processes(), "every process to end", seconds=20)
    finally:
        if Command.started:
            for process in marked_processes():
                os.kill(process.pid, 9)
        Command.started.clear()
