"""One actor: it spends each credit on an unroll with the newest weights it can get."""

import contextlib
import random
import time
import traceback

import numpy as np
import psutil
import torch

from ..policy.model import Model
from ..policy.weights import WeightsLayout
from ..protocol.errors import ConfigError, RunError
from ..protocol.system.machine import queued_seconds
from ..protocol.system.timing import PhaseTimer, since
from ..protocol.wire import messages
from ..protocol.wire.sockets import Client, Frame, wait
from ..protocol.wire.unroll import UnrollData, UnrollLayout, is_sound
from .collector import Collector
from .envs.choice import open_group
from .envs.group import EnvGroup
from .inference.choice import fastest_inference
from .inference.plain import Inference
from .spec import ActorSpec
from .weight_store import WeightStore

_MOST_SPOILT_UNROLLS = 20
_LONGEST_MEMORY_SECONDS = 60.0  # A reading takes about 10 ms, so they grow rarer.


def seed_global_generators(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.default_generator.manual_seed(seed)


class Actor:
    def __init__(self, spec: ActorSpec) -> None:
        self._spec, self._id = spec, spec.assignment.actor
        self._pool = Client(spec.socket)
        self._store = WeightStore(spec.weights)
        self._timer = PhaseTimer("start")
        self._collectors: dict[int, Collector] = {}
        self._inference: Inference | None = None
        self._version = -1
        self._told: set[str] = set()
        self._steps = self._spoilt_unrolls = self._memory = 0
        self._reported: dict[str, float] | None = None
        self._next_beat = self._next_memory = 0.0
        self._memory_seconds = 1.0

    def run(self) -> None:
        """Work until a signal ends the process. Any error goes to the pool."""
        with contextlib.ExitStack() as cleanup, torch.inference_mode():
            cleanup.callback(self._pool.close, linger_seconds=1.0)
            try:
                self._build(cleanup)
                while True:
                    self.step()
            except ConfigError as error:
                self._send(messages.Failure(self._id, str(error), bad_input=True))
            except RunError as error:
                self._send(messages.Failure(self._id, f"stopped. {error}"))
            except Exception as error:
                traceback.print_exc()
                what = f"raised {type(error).__name__}: {error}"[:500]
                self._send(messages.Failure(self._id, what, traceback.format_exc()[-20_000:]))

    def step(self) -> None:
        """Wait a moment for a credit, and spend it."""
        self._timer.enter("wait")
        wait([self._pool], messages.BEAT_SECONDS)
        self._beat()
        for frames in self._pool.receive(most=1):
            credit, _ = messages.decode(frames[0])
            assert isinstance(credit, messages.Credit)
            collector = self._collectors[credit.group]
            self._timer.enter("weights")
            inference = self._update_weights(credit.version, collector.group)
            self._deliver(credit, collector.group, *self._collect(collector, inference))

    def _build(self, cleanup: contextlib.ExitStack) -> None:
        spec = self._spec
        self._model = Model(spec.settings, spec.spaces).requires_grad_(False)
        self._weights = WeightsLayout(self._model, narrow=spec.settings.precision == "auto")
        self._layout = UnrollLayout(spec.settings, spec.spaces)
        for plan in spec.assignment.groups:
            group = open_group(
                spec.settings.environment,
                plan.envs,
                plan.seed,
                expected=spec.spaces,
                beat=self._beat,
                repeatable=spec.settings.deterministic,
            )
            cleanup.callback(group.close)
            if group.size != plan.envs:
                raise ConfigError(
                    f"{spec.settings.env} holds {group.size} environments, but {plan.envs} were "
                    f"asked for. Set envs_per_actor to {group.size}, or have it take num_envs."
                )
            self._collectors[plan.id] = Collector(group, self._model, self._layout, plan.seed)
        self._timer.enter("wait")
        self._reported = self._totals()
        self._send(messages.Ready(self._id))

    def _update_weights(self, credited: int, group: EnvGroup) -> Inference:
        settings = self._spec.settings
        while (version := credited if settings.deterministic else self._store.newest()) != (
            self._version
        ):
            if (block := self._store.read(version)) is not None:
                self._weights.unpack(block)
                self._version = version
                if self._inference is not None:
                    self._inference.refresh(group.observations)
                break
            if settings.deterministic:
                raise RunError(f"Weights of version {version} are missing from this host.")
        if self._inference is None:
            self._inference = fastest_inference(
                self._model, settings, group.observations, lambda t: self._send(messages.Notice(t))
            )
        return self._inference

    def _collect(self, collector: Collector, inference: Inference) -> tuple[UnrollData, int]:
        """An unroll and the steps left out. A deterministic batch has no spare rows, so there a
        spoilt unroll is made again."""
        invalid = 0
        while self._spoilt_unrolls < _MOST_SPOILT_UNROLLS:
            data, envs = collector.unroll(inference, self._timer), collector.group.size
            self._steps += envs * self._layout.steps
            if not is_sound(data.rows.log_probs):
                raise RunError("The network's output is not finite. Try a lower learning_rate.")
            spoilt = len(data) < (envs if self._spec.settings.deterministic else 1)
            self._spoilt_unrolls = self._spoilt_unrolls + 1 if spoilt else 0
            invalid += (envs if spoilt else envs - len(data)) * self._layout.steps
            if not spoilt:
                return data, invalid
        raise ConfigError(
            f"{self._spec.settings.env} gave a NaN or infinite reward or observation (or one "
            "beyond float32's 3e38) in each of "
            f"{_MOST_SPOILT_UNROLLS} unrolls in a row, so there is nothing to learn from. "
            "Fix the environment; pronk check shows where the numbers appear."
        )

    def _deliver(
        self, credit: messages.Credit, group: EnvGroup, data: UnrollData, invalid: int
    ) -> None:
        frames = self._layout.encode(data)
        means = {key: sum(values) / len(values) for key, values in group.info.items() if values}
        group.info.clear()
        for text in set(group.notices.values()) - self._told:
            self._told.add(text)
            self._send(messages.Notice(text))
        header = messages.Unroll(
            self._id, credit.ticket, self._version, self._store.newest(),
            *data.counts(), invalid, means,
        )  # fmt: skip
        self._send(header, *frames)

    def _beat(self) -> None:
        """Report twice a second. This runs in the loop itself, so a stuck actor falls silent."""
        now = time.monotonic()
        if now < self._next_beat:
            return
        self._next_beat = now + messages.BEAT_SECONDS
        amounts = {}
        if self._reported is not None:
            totals = self._totals()
            amounts, self._reported = since(totals, self._reported), totals
            if now >= self._next_memory:
                self._memory_seconds = min(3 * self._memory_seconds, _LONGEST_MEMORY_SECONDS)
                self._next_memory = now + self._memory_seconds
                self._memory = psutil.Process().memory_full_info().uss
        self._send(messages.Work(self._id, amounts, self._memory))

    def _totals(self) -> dict[str, float]:
        clocks = {"steps": self._steps, "cpu": time.process_time(), "queued": queued_seconds()}
        return self._timer.totals() | clocks

    def _send(self, message: messages.Message, *frames: Frame) -> None:
        self._pool.send([messages.encode(message, self._spec.incarnation), *frames])
