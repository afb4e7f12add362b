"""The settings of a run as a whole: its task, its budget and what it starts from."""

import functools
from dataclasses import dataclass
from typing import Literal

from ..setting import setting

_setting = functools.partial(setting, "run")


@dataclass(frozen=True, kw_only=True)
class RunFields:
    env: str | tuple[str, ...] = _setting(
        "a Gymnasium or PettingZoo id, module:Id or module:callable; several are tasks", ""
    )
    """In `module:Id`, importing the module registers the id. `envpool/ID` names one of EnvPool's.
    At `socket/HOST:PORT`, [simulators dial in](../simulators.md). Modules in the working directory
    are found. Several environments, 256 at most, are the tasks of one agent. See
    docs/environments.md.
    """
    preset: Literal[
        "auto",
        "discrete",
        "continuous",
        "image",
        "mujoco",
        "atari",
        "atari-fast",
        "atari-large",
        "reference",
        "textbook-ppo",
        "textbook-impala",
    ] = _setting("the settings to start from", "auto")
    """`auto` picks `atari` for an ALE game, `image` for other images, and else `discrete` or
    `continuous` by the action space. Outside self-play, a small grid is no image, and gets the
    network `structured`. The values are in docs/api/presets.md. The
    other presets are:

    - `mujoco`: plain PPO for MuJoCo tasks.
    - `atari-fast`: the Atari recipe for a quick look, with the same sizes on any machine.
    - `atari-large`: plain PPO for many cores and a GPU.
    - `reference`: the workload on which docs/performance.md compares trainers.
    - `textbook-ppo` and `textbook-impala`: the published algorithms, as baselines.
    """
    steps: int | None = _setting("stop after training on this many steps", least=1, most=10**19)
    """A step is one action in one environment, which on Atari is 4 emulator frames. Schedules span
    this budget, so set it to what you mean to spend. A run stops at the end of a batch. Unrolls
    shrink so that a batch fits a small budget, and a batch that cannot fit is refused. The run
    states beforehand which steps it takes outside the budget, as for evaluation and `imitate`.
    """
    seconds: float | None = _setting("stop after this long, as in 90s, 30m or 2h", None, above=0)
    """This replaces the preset's step budget. If you also set `steps`, the first one reached ends
    the run.
    """
    stop_at_return: float | None = _setting(
        "stop once the mean return is clearly this or more", None
    )
    """The mean of the newest episodes, less two standard errors, must reach this value, in every
    task. The run's steps are kept in 30 to 60 equal blocks, and the newest blocks are taken until
    there are two and they hold 100 episodes. Thirty episodes are enough if their blocks span a
    fifth of the run.
    """
    seed: int = _setting("seed of the weights, environments and sampling", 0, least=0, most=2**62)
    """It does not fix which version of the weights an unroll uses, or which batch it lands in, so
    two runs still differ unless `deterministic` is set.
    """
    run_dir: str | None = _setting("a new folder for the run (runs/ENV-TIME)", None)
    """An existing run is never overwritten. See docs/runs.md."""
    init_from: str | None = _setting("start from this run's policy and network settings", None)
    """The optimiser and the counters are new. If the spaces have changed, the run takes what fits,
    and prints what was new or left out. Parts are matched by their keys, and a lone space by its
    only equal in the new Dict. The policy explores again only if it has stopped earning what it
    did. See docs/learning.md#training-on.

    - A new key of the observation, a new value of a Discrete in it, or a new feature of an entity
      gets weights of 0, so actions and values are unchanged.
    - A new option of a choice gets a logit 3 below the mean of the others. It is tried now and
      then, and the greedy action is unchanged. An `action_mask` key may grow at its end.
    - A new part of the action starts with even chances, or in the middle of its range. So does a
      Box action with another shape or other bounds.
    - A key that is gone, is now critic-only or has another shape loses its weights, so the policy
      may act worse.

    The policy is refused if nothing of the observation or nothing of the action fits, if the agents
    differ, or if the change alters the layers of your own network.
    """
    deterministic: bool = _setting("make the same seed give identical weights", False)
    """Stepping and training still overlap, and the final weights (`weights_sha256` in the summary)
    are identical whatever the number of actors, local or remote.

    - The environments form fixed groups. Unroll number j always comes from the same group, takes
      the same place in batch k, and uses version k - `max_lag`. Groups are placed 3 s after the
      last pool has joined, and pools that come later stay idle.
    - The learner uses one thread unless `learner_threads` says otherwise, and actors infer in
      float32.
    - It holds on one kind of CPU, with one set of library versions, for an environment that obeys
      its seed.
    - A lost actor or a resumption restarts environments. pronk says so, and the summary's
      `reproducible` is then false.
    - Callbacks run by the clock, so one that steers the run makes it unrepeatable.
    """
    checkpoint_seconds: float = _setting("time between checkpoints", 300.0, above=0)
    """Lower it on machines that are pre-empted without a signal."""
    eval_seconds: float | None = _setting("evaluate the latest policy this often", None, above=0)
    """Training never waits for these evaluations. With `eval_env_kwargs` or `train_wrappers`, they
    run every 10 s unless you set this or `eval_steps`.
    """
    eval_steps: int | None = _setting(
        "evaluate after every this many steps", None, least=1, most=10**19
    )
    """This evaluates the first policy, the one after the batch that reaches each multiple, and the
    last, so curves from different machines line up. None is skipped: if 64 policies or 256 MB of
    them are waiting, training waits too. Those that still wait when a run is stopped are lost.
    """
    eval_episodes: int = _setting(
        "episodes in each evaluation during training", 20, least=1, most=100_000
    )
    """They are played greedily, in another process. Their seeds are always the same, and lie beyond
    those that `pronk eval --seed` accepts.
    """
    imitate: str | None = _setting(
        "first copy a teacher: module:callable, a run or minari:ID", None
    )
    """docs/imitation.md is the guide. Other spaces and illegal actions are refused before training,
    and by `pronk check`. Imitation follows `init_from` if both are set, uses any `train_wrappers`
    and `opponent`, and is not repeated by `resume`. It runs in one process, on the CPU of the
    learner's host.

    - Each round has 2,048 steps from up to 16 environments. The teacher acts in the first 4 rounds,
      and the student afterwards. Copying ends after 24 rounds, or from the sixth on as soon as the
      two agree. The critic is then fitted on two thirds as many rounds again.
    - The student is taught to choose at random about once in two episodes, which is held between
      0.2% and 5% of its steps. Continuous actions keep a standard deviation of 0.15 half-ranges, or
      `initial_std` if that is less. Where the student cannot tell what the teacher would do, it
      stays less sure than that.
    - A function also sees the keys of `critic_only`. Of a run, the latest policy's sampled actions
      are copied.
    - Of a Minari data set, the first episodes are used, up to 512 MB. Actions beyond their bounds
      are clipped. Masks come from the observation, or from `action_mask` in the recorded `infos`. A
      memory starts empty at each `unroll_steps` steps of an episode, so raise that for long
      dependencies. Several agents, a Sequence and Atari's stacks of frames are refused.
    """
    wandb: str | None = _setting("also log to this Weights & Biases project", None)
    """It needs the `wandb` extra. `WANDB_MODE=offline` works."""
