import contextlib
import io
import json
import logging
from pathlib import Path

import pytest
from pronk.config.resolving import resolve
from pronk.launch import Config
from pronk.launch.display import display as _display
from pronk.launch.display.numbers import size
from running import read_metrics


def test_the_lag_shown_holds_until_the_next_update(monkeypatch, capsys):
    monkeypatch.setattr(_display, "_LINE_SECONDS", 0)
    line = read_metrics(Path(__file__).parents[1] / "stored" / "format-1" / "run")[-1]
    line.pop("lag", None)
    with _display.Display() as display:
        display.show(line | {"lag": 8.0}, resolve(Config(), "discrete"))
        display.show(line, resolve(Config(), "discrete"))
    assert capsys.readouterr().out.count("lag 8.0") == 2


def test_a_line_shows_the_normalised_score_and_the_evaluation(capsys):
    line = read_metrics(Path(__file__).parents[1] / "stored" / "format-1" / "run")[-1]
    with _display.Display() as display:
        scores = {"normalised_score": 1.5, "eval_return": 28.0}
        display.show(line | scores, resolve(Config(), "discrete"))
    assert "score +1.50 (normalised)  evaluated 28" in capsys.readouterr().out


class Screen(io.BytesIO):
    def isatty(self):
        return True


@pytest.mark.parametrize("encoding", ["utf-8", "latin-1"])
def test_any_terminal_shows_progress_and_the_users_own_text(encoding, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    line = read_metrics(Path(__file__).parents[1] / "stored" / "format-1" / "run")[-1]
    line["verdict"]["learning"] = {"state": "rising", "cause": None, "text": "It rises."}
    terminal = io.TextIOWrapper(Screen(), encoding, write_through=True)
    with contextlib.redirect_stdout(terminal), _display.Display() as display:
        display.show(line, resolve(Config(), "discrete"))
        print("saved to [/tmp/x] :smile:", end="", flush=True)
    said = terminal.buffer.getvalue()
    assert ("╭".encode() in said) == (encoding == "utf-8")
    assert b"steps/s" in said and b"saved to [/tmp/x] :smile:" in said


def test_a_size_that_rounds_up_takes_the_next_unit():
    assert [size(999.4e6), size(999.7e6)] == ["999 MB", "1 GB"]


def test_paths_are_quoted_and_text_from_elsewhere_cannot_drive_the_terminal(capsys):
    summary = json.loads(
        (Path(__file__).parents[1] / "stored/format-1/run/summary.json").read_text()
    )
    with _display.Display() as display:
        logging.getLogger("pronk").info("\x1b]0;title\x07\r\x9b2J é")
        display.farewell(summary | {"run_dir": "-my run; $x"})
    said = capsys.readouterr().out
    assert r"\x1b]0;title\x07\r\x9b2J é" in said and "pronk eval './-my run; $x'" in said
