from pathlib import Path

from pronk.launch import Config, _display
from pronk.learner._logs import read_metrics


def test_the_lag_shown_holds_until_the_next_update(monkeypatch, capsys):
    monkeypatch.setattr(_display, "_LINE_SECONDS", 0)
    line = read_metrics(Path(__file__).parent / "stored" / "format-1" / "run")[-1]
    line.pop("lag", None)
    with _display.Display() as display:
        display.show(line | {"lag": 8.0}, Config())
        display.show(line, Config())
    assert capsys.readouterr().out.count("lag 8.0") == 2
