from pathlib import Path

from pronk.launch import Config
from pronk.launch.monitoring import display as _display
from pronk.learner.logs import read_metrics
from pronk.protocol.config.presets import resolve


def test_the_lag_shown_holds_until_the_next_update(monkeypatch, capsys):
    monkeypatch.setattr(_display, "_LINE_SECONDS", 0)
    line = read_metrics(Path(__file__).parents[1] / "stored" / "format-1" / "run")[-1]
    line.pop("lag", None)
    with _display.Display() as display:
        display.show(line | {"lag": 8.0}, resolve(Config(), "discrete"))
        display.show(line, resolve(Config(), "discrete"))
    assert capsys.readouterr().out.count("lag 8.0") == 2
