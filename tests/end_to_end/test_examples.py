import sys
from pathlib import Path

import pytest
from running import Command, pronk

EXAMPLES = Path(__file__).parents[2] / "examples"


def last_number(script):
    said = Command(f"{EXAMPLES}/{script}", program=[sys.executable]).finish()
    return float(said.split()[-1])


def test_own_environment_with_memory():
    assert last_number("own_environment.py") > 15


@pytest.mark.slow
def test_own_network_and_its_export_in_use(monkeypatch):
    assert last_number("own_network.py") >= 150
    monkeypatch.setenv("PYTHONPATH", str(EXAMPLES))
    assert "agreed" in pronk(f"export {next(Path('runs').iterdir())} --onnx policy.onnx")
    assert last_number("use_exported_policy.py policy.onnx") > 50
