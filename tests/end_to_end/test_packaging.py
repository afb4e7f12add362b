import re
import shutil
import subprocess
import sys
import sysconfig
import tomllib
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


def test_the_oldest_versions_that_are_tested_are_the_extras_floors():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"][
        "optional-dependencies"
    ]
    needs = " ".join(x for name in extras.keys() - {"docs", "test", "dev"} for x in extras[name])
    floors = {f"{name}=={low}" for name, low in re.findall(r"([\w-]+)\S*?>=([\d.]+)", needs)}
    assert len(floors) > 4 and floors <= set((ROOT / "constraints-oldest.txt").read_text().split())
