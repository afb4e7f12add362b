import shutil
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest
from running import Command, summary

ROOT = Path(__file__).parents[2]
FOLDERS = ("actors", "config", "launch", "learner", "policy", "protocol", "system")


@pytest.mark.parametrize("way", ["wheel", pytest.param("git", marks=pytest.mark.slow)])
def test_installed_outside_the_checkout_it_trains(way, tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH")
    source, pip = tmp_path / "source", [sys.executable, "-m", "pip", "--quiet"]
    for folder in FOLDERS:
        shutil.copytree(ROOT / folder, source / folder)
    for name in "pyproject.toml", "README.md", "LICENSE":
        shutil.copy(ROOT / name, source)
    offline = ["--no-deps", "--no-index", "--no-build-isolation"]
    if way == "wheel":
        subprocess.run([*pip, "wheel", *offline, source], check=True)
        package = next(tmp_path.glob("*.whl"))
        files = {f"pronk/{p.relative_to(ROOT)}" for f in FOLDERS for p in (ROOT / f).rglob("*.py")}
        assert files <= set(zipfile.ZipFile(package).namelist())
    else:
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        for words in ["init", "-q"], ["add", "."], [*identity, "commit", "-qm", "Start"]:
            subprocess.run(["git", *words], cwd=source, check=True)
        package = f"git+file://{source}"
    subprocess.run([*pip, "install", *offline, "--target", "built", package], check=True)
    # A new environment that sees the dependencies, but not this checkout's editable install.
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "venv"], check=True)
    paths = f"{tmp_path / 'built'}\n{sysconfig.get_path('purelib')}\n"
    (next(tmp_path.glob("venv/lib/*/site-packages")) / "paths.pth").write_text(paths)
    python = ["venv/bin/python"]
    where = subprocess.check_output([*python, "-c", "import pronk.launch as m; print(m.__file__)"])
    assert where.decode().startswith(str(tmp_path))
    Command("built/bin/pronk train CartPole-v1 --steps 1024 --run-dir run", program=python).finish()
    assert summary()["steps"] == 1024
