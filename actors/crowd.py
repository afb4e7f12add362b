"""All the simulators that have dialled one address, each played at its own speed.

Each has a thread, in which it is an ordinary group. The threads take turns, and one gives up its
turn only while it waits, so nothing else here needs a lock.
"""

import contextlib
import itertools
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from ..config.resolved import EnvSettings
from ..protocol.spaces.spaces import Spaces
from ..protocol.wire.messages import BEAT_SECONDS, Call, Game
from ..protocol.wire.unroll import BEGAN, FILLER, UnrollData, UnrollLayout
from ..system.errors import ConfigError
from ..system.timing import PhaseTimer
from .collector import Collector
from .dialling.envs import Scene, Simulator
from .dialling.link import Link, aside
from .dialling.port import WAIT_SECONDS, port_of
from .envs.group import MOST_BROKEN_STEPS, Beat, Departed, EnvGroup, Group, env_seeds
from .groups import open_group
from .networks import Networks

_SILENT_SECONDS = 5.0  # Scores stop waiting for the open episodes of a simulator this quiet.


class Crowd(Group):
    """The thread that builds it has the turn, and the simulators move only while that `waits`."""

    def __init__(
        self,
        settings: EnvSettings,
        spaces: Spaces,
        size: int,
        seed: int,
        play: Callable[[EnvGroup, Link, int], None],
        patience_seconds: float,
        calls: Sequence[Call] = (),
    ) -> None:
        """`play` gets each simulator's group, link and seed, and returns once it has left."""
        super().__init__(spaces, size, settings.info)
        self._settings, self._play, self._patience, self._calls = (
            settings,
            play,
            patience_seconds,
            calls,
        )
        self.port, self.turn = port_of(settings.env), threading.Lock()
        self.groups: dict[Link, EnvGroup] = {}
        self._closed, self.port.tell = False, self._note
        self.turn.acquire()
        threading.Thread(target=self._welcome, args=[seed], daemon=True).start()

    @property
    def members(self) -> Sequence[Any]:
        return [member for group in self.groups.values() for member in group.members]

    @property
    def present(self) -> int:
        return sum(group.size for group in self.groups.values())

    def waits(self, event: threading.Event, seconds: float) -> None:
        with aside(self.turn):
            event.wait(seconds)

    def render(self) -> None:
        return None

    def close(self) -> None:
        self._closed = True
        self.port.close()

    def _welcome(self, seed: int) -> None:
        while not self._closed:
            if env := self.port.take(BEAT_SECONDS):
                seed = int(env_seeds(seed, 1)[0])
                threading.Thread(target=self._host, args=[env, seed], daemon=True).start()

    def _host(self, env: Simulator | Scene, seed: int) -> None:
        with self.turn, torch.inference_mode():
            link = env.link
            link.turn, link.patience_seconds = self.turn, self._patience
            try:
                group = open_group(
                    self._settings, 1, seed, expected=self.spaces, calls=self._calls, simulator=env
                )
                assert isinstance(group, EnvGroup)
                group.notices, group.info = self.notices, self.info.for_part()
                self.groups[link] = group
                self._play(group, link, seed)
            except Departed:
                pass
            except Exception as error:  # Whatever one simulator causes must not reach the others.
                link.end(str(error) if isinstance(error, ConfigError) else repr(error))
            finally:
                self.groups.pop(link, None)
                link.end()
        self.port.report(link)

    def _note(self, text: str) -> None:
        with self.turn:
            self.notices[text] = text


class CrowdCollector:
    """An unroll holds whichever rows are ready. A simulator waits until its own have been taken."""

    def __init__(
        self,
        networks: Networks,
        spaces: Spaces,
        layout: UnrollLayout,
        size: int,
        seed: int,
        beat: Beat,
        calls: Sequence[Call],
    ) -> None:
        self._networks, self._layout, self._beat, self._ticket = networks, layout, beat, 0
        self._ready: deque[tuple[UnrollData, threading.Event]] = deque()
        self._episodes, self._news = layout.allocate(0).episodes, threading.Event()
        self._open_since: dict[Link, float] = {}
        self._broken = self.broken_steps = 0
        self.games: list[Game] = []
        self.oldest: float | None = None
        settings = networks.settings
        self.group = Crowd(
            settings.environment, spaces, size, seed, self._play, settings.stall_seconds, calls
        )

    def resize(self, layouts: Sequence[UnrollLayout]) -> None:
        self._layout = layouts[0]

    def collect(self, networks: Networks, timer: PhaseTimer, ticket: int = 0) -> UnrollData:
        self._ticket, crowd = ticket, self.group
        for group in itertools.islice(crowd.groups.values(), 1):
            networks.inference(0, group.observations)  # Unrolls under way get the new weights.
        timer.enter("env")
        deadline = time.monotonic() + WAIT_SECONDS
        while not (parts := self._take_rows()):
            self._news.clear()
            crowd.waits(self._news, BEAT_SECONDS)
            self._beat()
            if crowd.groups:
                deadline = time.monotonic() + WAIT_SECONDS
            elif time.monotonic() > deadline:
                raise crowd.port.nobody_came()
        timer.enter("encode")
        episodes, self._episodes = np.split(self._episodes, [crowd.size * self._layout.steps])
        now = time.monotonic()
        marks = (x for link, x in self._open_since.items() if now - link.heard < _SILENT_SECONDS)
        self.oldest = min([*marks, *self._episodes[:, BEGAN].tolist()], default=None)
        self.broken_steps, self._broken = self._broken, 0
        arrays = zip(*(part.arrays() for part in parts), strict=True)
        joined = UnrollData.of([np.concatenate(x) for x in arrays])
        return UnrollData(joined.rows, joined.finals, episodes)

    def _take_rows(self) -> list[UnrollData]:
        parts, room = [], self.group.size
        while room and self._ready:
            data, taken = self._ready.popleft()
            head, rest = data.in_pieces(self._layout.steps).split(room)
            if len(rest):
                self._ready.appendleft((rest, taken))
            else:
                taken.set()
            if (head.rows.flags & FILLER == 0).any():
                parts, room = [*parts, head], room - len(head)
        return parts

    def _play(self, group: EnvGroup, link: Link, seed: int) -> None:
        networks, layout, timer = self._networks, self._layout, PhaseTimer("env")
        collector = Collector(
            group, networks.models[0], layout, seed, exploring=networks.settings, overtaken=True
        )
        self._open_since[link], broken_in_a_row = self._ticket, 0
        with contextlib.ExitStack() as last:
            last.callback(self._open_since.pop, link)
            while not collector.departed:
                if layout is not self._layout:
                    collector.resize([layout := self._layout])
                data, taken = collector.collect(networks, timer, self._ticket), threading.Event()
                all_broken = collector.broken_steps == data.rows.flags.size
                broken_in_a_row = (broken_in_a_row + layout.steps) * all_broken
                if broken_in_a_row > MOST_BROKEN_STEPS:
                    raise link.end(
                        f"The last {broken_in_a_row} steps each held a null, or a number beyond "
                        "float32's 3e38. Send finite observations and rewards."
                    )
                self._episodes = np.concatenate([self._episodes, data.episodes])
                self._broken += collector.broken_steps
                self._open_since[link] = (
                    self._ticket if collector.oldest is None else collector.oldest
                )
                self._ready.append((data, taken))
                self._news.set()
                while not taken.is_set():
                    self.group.waits(taken, WAIT_SECONDS)
