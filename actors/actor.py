"""One actor: it spends each credit on an unroll with the newest weights it can get."""

import contextlib
import time
import traceback
from collections.abc import Sequence

import numpy as np
import torch

from ..policy.layouts import unroll_layouts
from ..policy.model import Model
from ..protocol.wire import messages
from ..protocol.wire.sockets import Client, Frame, wait
from ..protocol.wire.unroll import FILLER, UnrollData, UnrollLayout, is_sound
from ..system.errors import CallError, ConfigError, RunError
from ..system.machine import own_memory, queued_seconds
from ..system.processes import unwind_if_terminated
from ..system.timing import PhaseTimer, since
from .agents.collector import AgentCollector
from .agents.opponents import Opponents
from .agents.seats import SeatGroup
from .collector import Collector
from .crowd import CrowdCollector
from .envs.calls import call_env
from .envs.group import MOST_BROKEN_STEPS, EnvGroup, Group
from .groups import open_group
from .networks import Networks
from .spec import ActorSpec
from .weight_store import WeightStore

AnyCollector = Collector | AgentCollector | CrowdCollector
_MOST_BROKEN_UNROLLS = 20
# Measuring memory takes about 10 ms, so the gaps between measurements grow up to this.
_LONGEST_MEMORY_SECONDS = 60.0


def collector_for(
    group: EnvGroup | SeatGroup,
    networks: Networks,
    layouts: Sequence[UnrollLayout],
    seed: int,
    opponents: Opponents | None = None,
) -> Collector | AgentCollector:
    if isinstance(group, SeatGroup):
        return AgentCollector(
            group, layouts, seed, opponents, whole=networks.settings.deterministic
        )
    return Collector(group, networks.models[0], layouts[0], seed, exploring=networks.settings)


class Actor:
    def __init__(self, spec: ActorSpec) -> None:
        self._spec, self._id = spec, spec.assignment.actor
        self._pool = Client(spec.socket)
        self._store = WeightStore(spec.weights)
        self._timer = PhaseTimer("start")
        self._groups: dict[int, Group] = {}
        self._collectors: dict[int, AnyCollector] = {}
        self._called = max((call.serial for call in spec.calls), default=-1)
        self._version = -1
        self._told: set[str] = set()
        self._steps = self._broken_unrolls = self._memory = 0
        self._most_broken_unrolls = _MOST_BROKEN_UNROLLS
        self._reported: dict[str, float] | None = None
        self._next_beat = self._next_memory = 0.0
        self._memory_seconds = 1.0

    def run(self) -> None:
        """Work until a signal ends the process. Any error goes to the pool."""
        with contextlib.ExitStack() as cleanup, torch.inference_mode():
            cleanup.callback(self._pool.close, linger_seconds=1.0)
            cleanup.callback(self._close_groups)
            try:
                self._build()
                while True:
                    self.step()
            except CallError as error:
                self._send(messages.Failure(self._id, str(error), "", True, error.method))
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
            message, _ = messages.decode(frames[0])
            if isinstance(message, messages.Calls):
                return self._call_envs(message)
            assert isinstance(message, messages.Credit)
            collector = self._collectors[message.group]
            if message.steps not in (0, self._layouts[0].steps):
                self._resize(message.steps)
            self._timer.enter("weights")
            self._update_weights(message.version)
            self._deliver(message, collector, self._collect(collector, message.ticket))

    def _build(self) -> None:
        spec, settings = self._spec, self._spec.settings
        self._networks = self._new_networks()
        self._layouts = unroll_layouts(settings, spec.spaces)
        self._opponents = Opponents(self._store, self._new_networks) if settings.self_play else None
        for plan in spec.assignment.groups:
            self._open(plan, repeatable=settings.deterministic)
        self._timer.enter("wait")
        self._reported = self._totals()
        self._send(messages.Ready(self._id))

    def _open(self, plan: messages.Group, *, repeatable: bool) -> None:
        spec, settings = self._spec, self._spec.settings
        if settings.dials_in:
            orders = spec.spaces, self._layouts[0], plan.envs, plan.seed, self._beat, spec.calls
            self._collectors[plan.id] = crowd = CrowdCollector(self._networks, *orders)
            self._groups[plan.id] = crowd.group
            return
        group = self._groups[plan.id] = open_group(
            settings.environment,
            plan.envs,
            plan.seed,
            expected=spec.spaces,
            beat=self._beat,
            repeatable=repeatable,
            calls=spec.calls,
        )
        if group.size != plan.envs:
            raise ConfigError(
                f"{settings.env_name} holds {group.size} environments, but {plan.envs} were "
                f"asked for. Set envs_per_actor to {group.size}, or have it take num_envs."
            )
        self._collectors[plan.id] = collector_for(
            group, self._networks, self._layouts, plan.seed, self._opponents
        )

    def _resize(self, steps: int) -> None:
        self._layouts = [layout.with_steps(steps) for layout in self._layouts]
        for collector in self._collectors.values():
            collector.resize(self._layouts)

    def _close_groups(self) -> None:
        with contextlib.ExitStack() as each:
            for group in self._groups.values():
                each.callback(group.close)

    def _new_networks(self) -> Networks:
        settings, policies = self._spec.settings, self._spec.spaces.policies
        models = [Model(settings, spaces).requires_grad_(False) for spaces in policies]
        return Networks(settings, models, self._tell)

    def _call_envs(self, message: messages.Calls) -> None:
        self._timer.enter("env")
        for plan in self._spec.assignment.groups:
            # A callback's calls need single environments, so a vector implementation is replaced.
            if self._groups[plan.id].stands_in:
                self._groups.pop(plan.id).close()
                self._open(plan, repeatable=True)
        for call in message.calls:
            if call.serial > self._called:
                self._called = call.serial
                for env in [x for group in self._groups.values() for x in group.members]:
                    call_env(env, call)
                    self._beat()

    def _update_weights(self, credited: int) -> None:
        deterministic = self._spec.settings.deterministic
        while (version := credited if deterministic else self._store.newest()) != self._version:
            if (block := self._store.read(version)) is not None:
                self._networks.load(block)
                self._version = version
                return
            if deterministic:
                raise RunError(f"Weights of version {version} are missing from this host.")

    def _collect(self, collector: AnyCollector, ticket: int) -> UnrollData:
        settings, data = self._spec.settings, collector.collect(self._networks, self._timer, ticket)
        self._steps += data.rows.flags.size
        if not is_sound(data.rows.log_probs):
            parts = "".join(f", or check {k} {x}" for k, x in settings.policy_parts.items())
            raise RunError(f"The network's output is not finite. Lower learning_rate{parts}.")
        if isinstance(collector, CrowdCollector):  # It sends a broken simulator away itself.
            return data
        if collector.broken_steps < np.count_nonzero(data.rows.flags & FILLER == 0):
            # The environment can work, so an episode that breaks is given time to end.
            time_to_end = MOST_BROKEN_STEPS // self._layouts[0].steps
            self._broken_unrolls, self._most_broken_unrolls = 0, _MOST_BROKEN_UNROLLS + time_to_end
        else:
            self._broken_unrolls += 1
        if self._broken_unrolls >= self._most_broken_unrolls:
            raise ConfigError(
                f"{settings.env_name} gave a NaN or infinite reward or observation (or one beyond "
                f"float32's 3e38) in every step of {self._broken_unrolls} unrolls in a row, so "
                "there is nothing to learn from. Fix the environment; pronk check shows where the "
                "numbers appear."
            )
        return data

    def _deliver(self, credit: messages.Credit, collector: AnyCollector, data: UnrollData) -> None:
        frames = self._layouts[data.policy].encode(data)
        self._pass_on_notices()
        header = messages.Unroll(
            self._id,
            credit.ticket,
            self._version,
            self._store.newest(),
            *data.counts(),
            collector.broken_steps,
            collector.group.info.take(),
            data.policy,
            list(collector.games),
            credit.group,
            collector.oldest,
            self._called,
            collector.group.present if isinstance(collector, CrowdCollector) else 0,
        )
        collector.games.clear()
        self._send(header, *frames)

    def _pass_on_notices(self) -> None:
        for text in [x for group in self._groups.values() for x in group.notices.values()]:
            self._tell(text)

    def _tell(self, text: str) -> None:
        if text not in self._told:
            self._told.add(text)
            self._send(messages.Notice(text))

    def _beat(self) -> None:
        """Report twice a second. This runs in the loop itself, so a stuck actor falls silent."""
        now = time.monotonic()
        if now < self._next_beat:
            return
        unwind_if_terminated()
        self._next_beat = now + messages.BEAT_SECONDS
        amounts = {}
        if self._reported is not None:
            totals = self._totals()
            amounts, self._reported = since(totals, self._reported), totals
            if now >= self._next_memory:
                self._memory_seconds = min(3 * self._memory_seconds, _LONGEST_MEMORY_SECONDS)
                self._next_memory = now + self._memory_seconds
                self._memory = own_memory()
        self._pass_on_notices()
        self._send(messages.Work(self._id, amounts, self._memory))

    def _totals(self) -> dict[str, float]:
        clocks = {"steps": self._steps, "cpu": time.process_time(), "queued": queued_seconds()}
        return self._timer.totals() | clocks

    def _send(self, message: messages.Message, *frames: Frame) -> None:
        self._pool.send([messages.encode(message, self._spec.incarnation), *frames])
