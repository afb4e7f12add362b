"""Windows' own Python and wheels under Wine, in the folder that support/processes/wine.py made."""

import os
from pathlib import Path

import pytest
import wine
from portable_run import train_kill_and_resume

FOLDER = os.environ.get("PRONK_WINE") and Path(os.environ["PRONK_WINE"]).resolve()
# Under Wine, Python does not start if its output is a file that Linux has opened.
THROUGH_A_PIPE = ["bash", "-c", 'exec "$@" > >(exec cat) 2>&1', "bash"]


@pytest.mark.skipif(not FOLDER, reason="PRONK_WINE names no folder with a Windows Python")
@pytest.mark.timeout(900)
def test_a_run_learns_is_killed_leaves_no_process_and_resumes(monkeypatch, tmp_path):
    (tmp_path / "packages").mkdir()
    (tmp_path / "packages" / "pronk").symlink_to(wine.ROOT)
    for name, value in wine.variables(FOLDER).items():
        monkeypatch.setenv(name, value)
    folders = tmp_path / "packages", *wine.ROOT.glob("tests/support/[a-z]*")
    path = ";".join(f"Z:{folder}" for folder in folders)  # Wine's drive Z is the root.
    python = FOLDER / "python" / "python.exe"
    command = ["env", f"PYTHONPATH={path}", "wine", python, "-m", "pronk.launch"]
    train_kill_and_resume([*THROUGH_A_PIPE, *command])
