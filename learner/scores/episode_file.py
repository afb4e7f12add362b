"""episodes.csv: a row for each training episode, and in a very long run for a sample of them."""

import contextlib
import csv
import io
import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from ...config.resolved import Settings
from ...protocol.wire.unroll import BROKE, ENDED, INFO, LABEL, LENGTH, RETURN
from ...system.files import appending, cell_text, write_atomically

EPISODES = "episodes.csv"
ALL_UNTIL, SAMPLED = 500_000, 50_000
"""After the first, episode n has a row with the chance SAMPLED / n. So ten billion episodes make
under a million rows, which a spreadsheet can still open."""
_GOLDEN = (5**0.5 - 1) / 2  # Its multiples fall evenly, so no task or role is favoured.
_ENDINGS = ("terminated", "truncated", "broken")
_MOST_PENDING, _LONGEST_LINE = 50_000, 1 << 20


class EpisodeFile:
    def __init__(self, run: Path, settings: Settings, roles: Sequence[str], episodes: int) -> None:
        """Rows beyond the first `episodes` describe work that a resumed run has lost, and go."""
        self._path, self._count = run / EPISODES, episodes
        self._pending: list[np.ndarray] = []
        self._pending_rows = 0
        own = ["episode", "steps", "return", "length", "task", *["role"] * bool(roles), "ending"]
        header = _line([*own, *(f"info/{x}" if x in own else x for x in settings.info.columns)])
        labels = [[settings.env_name, x] for x in roles] or [[x] for x in settings.tasks]
        info = ",%.15g" * len(settings.info.columns)
        self._formats = [
            f"%d,%d,%.10g,%d,{_line([*label, ending]).replace('%', '%%')}{info}\n"
            for label in labels
            for ending in _ENDINGS
        ]
        first = f"{header}\n".encode(errors="replace")
        if next(self._lines(), first) != first:  # The columns have changed.
            self._path.replace(run / f"episodes-until-{episodes}.csv")
        # Reading to the end closes the file, which Windows could not replace otherwise.
        kept = filter(self._is_counted, itertools.islice(self._lines(), 1, None))
        write_atomically(self._path, itertools.chain([first], kept))

    def add(self, ended: np.ndarray, steps: int) -> None:
        """Take the rows of the wire's table that ended in a batch, and the run's steps after it."""
        numbers = np.arange(self._count, self._count + len(ended), dtype=float)
        self._count += len(ended)
        if self._count > ALL_UNTIL:
            kept = (numbers < ALL_UNTIL) | (numbers * _GOLDEN % 1 * numbers < SAMPLED)
            numbers, ended = numbers[kept], ended[kept]
        if len(ended):
            self._pending.append(np.column_stack([numbers, np.full(len(ended), steps), ended]))
            self._pending_rows += len(ended)
        if self._pending_rows > _MOST_PENDING:
            self.flush()

    def flush(self) -> None:
        if not self._pending:
            return
        rows = np.concatenate(self._pending)
        table = rows[:, 2:]
        kinds = (
            (len(_ENDINGS) * table[:, LABEL] + table[:, ENDED].clip(1, BROKE) - 1)
            .astype(int)
            .tolist()
        )
        values = np.hstack([rows[:, :2], table[:, [RETURN, LENGTH]], table[:, INFO:]])
        # One formatting of all the rows is several times faster than one for each.
        text = "".join(map(self._formats.__getitem__, kinds)) % tuple(values.ravel().tolist())
        if np.isnan(values).any():
            text = re.sub(r",nan(?=[,\n])", ",", text)
        with appending(self._path) as file:
            file.write(text.encode(errors="replace"))
        self._pending, self._pending_rows = [], 0

    def _lines(self) -> Iterator[bytes]:
        with contextlib.suppress(FileNotFoundError), open(self._path, "rb") as file:
            while (line := file.readline(_LONGEST_LINE)).endswith(b"\n"):
                yield line

    def _is_counted(self, line: bytes) -> bool:
        number = line.partition(b",")[0]
        return number.isdigit() and len(number) < 20 and int(number) < self._count


def _line(names: Sequence[str]) -> str:
    cells = (" ".join(cell_text(name).splitlines()) for name in names)
    csv.writer(text := io.StringIO(), lineterminator="").writerow(cells)
    return text.getvalue()
