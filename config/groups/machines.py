"""The settings that say where a run works, and with how many processes."""

import functools
from dataclasses import dataclass
from typing import Literal

from ..setting import MOST_ENVS, setting

_setting = functools.partial(setting, "machines")


@dataclass(frozen=True, kw_only=True)
class MachineFields:
    actors: int | Literal["auto"] = _setting(
        "number of local actor processes", "auto", least=0, most=MOST_ENVS
    )
    """`auto` adds actors as soon as the learner starves, parks them after three measurements in a
    row show a surplus. It prefers other hosts, and stays within memory and `max_envs`. Cores mean
    those that the affinity and the cgroup quota allow.

    Local actors run at a lowered priority (nice 10), so that the learner goes first. Other programs
    go before them too. A host runs 4,096 actors at most. With 0, all steps come from remote pools.
    """
    envs: int = _setting("number of environments, shared among the actors", least=1, most=MOST_ENVS)
    """Unrolls, batches and minibatches [follow it](../learning.md#width), unless you set them. At
    most (`max_lag` + 1) x `batch_steps` / `unroll_steps` can be at work. With several agents, this
    counts seats.

    `image` and `atari` have 8 on a short budget, and [up to 64](../images.md#the-recipe). Unless
    `deterministic` is set, `atari` raises that to four for each core with a GPU, or to one for each
    core (32 at most) without, rounded down to a power of two.
    """
    max_envs: int | None = _setting(
        "widen the run up to this many environments as actors join", least=1, most=MOST_ENVS
    )
    """Each actor that the cores can keep going gets an environment, and the sizes follow while the
    run goes on. `config.toml` keeps those with which it starts. Unrolls that are under way when
    their length changes are dropped.

    The default is 1,024, or fewer if the budget would not last for 32 batches. It is `none` if you
    set `envs`, `unroll_steps`, `batch_steps` or `minibatch_steps`, and with your own `algo` or a
    `max_lag` of 0. A `deterministic` run never widens.
    """
    envs_per_actor: int | None = _setting(
        "fix the number of environments in each actor", None, least=1, most=MOST_ENVS
    )
    """Set it to 1 for a simulator that can be loaded only once in a process. Evaluation then also
    uses one copy. With several agents or tasks it is always fixed, so that each actor has whole
    environments, or every task equally often.
    """
    max_lag: int = _setting("age of the oldest data to train on, in batches", least=0, most=1000)
    """0 is synchronous training. Data that arrives too old is dropped, and counted in
    `dropped_steps`.
    """
    device: str = _setting("the learner's device: auto, cpu, cuda or cuda:N", "auto")
    """Actors run the policy on the CPU. See docs/gpu.md."""
    learner_threads: int | Literal["auto"] = _setting(
        "number of CPU threads for the learner", "auto", least=1, most=1024
    )
    """For a large network on a CPU, `auto` tries more threads or fewer from time to time, and keeps
    a change only if batches then come faster.
    """
    precision: Literal["auto", "float32"] = _setting(
        "whether faster, coarser numbers may be used", "auto"
    )
    """`float32` turns off bf16, TF32, int8 and float16."""
    compile: Literal["auto", "first", "off"] = _setting(
        "when to compile a CPU's update; auto does it during a long run", "auto"
    )
    """`first` compiles at the first update. See docs/compiling.md."""
    stall_seconds: float = _setting("replace an actor that is stuck this long", 60.0, least=1)
    """An actor is stuck if no single step of an environment finishes in this time, however long an
    unroll takes. Building the environments may take 10 minutes, and goes on for as long as the
    actor's memory keeps growing. A simulator that has dialled in is sent away after this long
    without an answer.
    """
    listen: str | None = _setting("accept remote pools at HOST:PORT", None)
    """See docs/remote.md."""
    key_file: str | None = _setting("the key that remote pools must have (~/.pronk/key)", None)
    hosts: tuple[str, ...] = _setting("start a pool on each of these hosts, over SSH", ())
    cluster: Literal["ray", "slurm"] | None = _setting(
        "start a pool on each node of a cluster", None
    )
    """The learner's own node is left to its local pool, unless `actors` is 0. Under Ray, pools dial
    the learner's node address, unless `listen` names another.
    """
