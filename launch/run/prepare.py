"""From what a user asked for to complete settings, by way of a look at the environment."""

import contextlib
import dataclasses
import logging
import math
from collections.abc import Collection
from typing import Any

from ...actors.probing.probe import EnvFacts, Probe, ProbeOrders, Trial
from ...config.fields import given
from ...config.presets import PRESETS, TEXTBOOK
from ...config.resolved import EnvSettings, Settings
from ...config.resolving import most_steps_for, resolve
from ...config.setting import SOCKET
from ...config.settings import Config, chosen_by_user
from ...learner.algorithms.named import needs_of
from ...protocol.wire.addresses import Address
from ...system.errors import ConfigError, RunError
from ...system.trust import Trust
from . import defaults
from .idle import idle_settings

TRIAL_SECONDS = 1.5
_MOST_PROBED = 1 << 16  # More environments than this are built only once the memory is checked.
log = logging.getLogger("pronk")
_HINDSIGHT = 0.8  # Four new goals for each real one, as published.
_INFERENCE_SECONDS = 50e-6  # roughly, for one step of a small network


def require_env(config: Config) -> None:
    if not config.env:
        raise ConfigError("No environment is named. Give one, such as CartPole-v1.")


def require_own_copies(config: Config, purpose: str) -> None:
    require_env(config)
    if config.dials_in:
        raise ConfigError(
            f"Simulators that dial in serve one run, and {purpose} needs several. Use pronk train."
        )


def require_fixed_length(config: Config) -> None:
    if config.deterministic and config.seconds and not isinstance(config.steps, int):
        raise ConfigError(
            "deterministic is set, but seconds would decide the number of steps. Set steps."
        )


def start_probe(config: Config, seconds: float, **orders: Any) -> Probe:
    """A look at the environment, with the spaces that it will have in training."""
    require_env(config)
    if config.dials_in:
        address = Address.parse(config.env_name.removeprefix(SOCKET))
        log.warning("Waiting for a simulator to connect to %s.", address)
    preset = {} if config.preset in TEXTBOOK else PRESETS.get(config.preset, {})
    stack = (preset | given(config)).get("frame_stack")
    return Probe(ProbeOrders(EnvSettings.of(config, stack), config.seed, seconds, **orders))


def standing_by(config: Config) -> dict[str, Any]:
    """The orders by which a probe may become the first actor, so that nothing is built twice.

    An environment that can be built only once shows that only by the layout that a user asks for.
    """
    if config.deterministic or config.actors == 0:
        return {}
    envs = given(config).get("envs", PRESETS["discrete"]["envs"])
    size = config.envs_per_actor or -(-envs // (1 if config.actors == "auto" else config.actors))
    when = "if a vector" if config.actors == 1 or config.env_device != "cpu" else "if slow"
    alone = envs == 1 or config.actors == config.envs_per_actor == 1
    return {"stand_by": "always" if alone else when, "size": size if size <= _MOST_PROBED else 1}


def check_evaluation(config: Config, facts: EnvFacts, trust: Trust | None) -> None:
    """Refuse `eval_env_kwargs` now, and not when the first evaluation fails."""
    if config.eval_env_kwargs:
        other = dataclasses.replace(config, env_kwargs=config.env_kwargs | config.eval_env_kwargs)
        with start_probe(other, 0, expected=facts.spaces, trust=trust) as probe:
            try:
                probe.facts(config.stall_seconds)
            except (ConfigError, RunError) as error:
                raise ConfigError(f"With eval_env_kwargs: {error}") from None


def check_trial(settings: Settings, trial: Trial | None) -> None:
    """Refuse an objective that the trial's steps do not bear out."""
    if trial and trial.missing_keys:
        raise missing_key(settings, trial.missing_keys[0])
    if trial and trial.goal_fault and settings.hindsight:
        raise ConfigError(trial.goal_fault)


def missing_key(settings: Settings, key: str) -> ConfigError:
    return ConfigError(
        f"{'durations' if key == settings.durations else 'limit'} names {key!r}, but info has held "
        "no number under that key. Check the name, and give it from the first episode on."
    )


def remarks(config: Config, facts: EnvFacts, trial: Trial | None) -> list[str]:
    """What the user should hear before training."""
    if trial is None:
        return []
    said = [*trial.problems, *trial.remarks]
    settings = complete(config, facts)
    if facts.spaces.goal_leaves and not settings.hindsight and "hindsight" not in given(config):
        lacks = ["--algo sac"] * (not needs_of(settings.algo).long_replay)
        lacks += ["--goal-reward module:callable"] * (not facts.rewards_goals)
        said.append(
            f"This task has goals. With {' and '.join(lacks)}, it would also learn from the goals "
            "that it reaches by chance, which usually takes far fewer steps."
        )
    if trial.game == "zero-sum" and not config.self_play and not config.deterministic:
        said.append(
            "This looks like a zero-sum game, whose mean return stays 0 however well it is played. "
            "Add --self-play to meet earlier versions and to see the strength grow."
        )
    if trial.game == "cooperative" and config.self_play:
        said.append(
            "These agents seem to share one return, so none can win. Leave out --self-play."
        )
    return said


def _preset(config: Config, facts: EnvFacts) -> str:
    suitable = defaults.suitable_preset(facts.spaces, atari=facts.atari, self_play=config.self_play)
    return suitable if config.preset == "auto" else config.preset


def complete(config: Config, facts: EnvFacts, on_gpu: bool = False) -> Settings:
    """`on_gpu` says whether `device` auto has led to a GPU, which some sizes follow."""
    if config.self_play and len(facts.spaces.agents) < 2:
        raise ConfigError(
            f"self_play is set, but {config.env_name} has a single agent. "
            "Leave it out, or name a PettingZoo environment."
        )
    if config.distribution != "gaussian" and not any(
        x.continuous_size for x in facts.spaces.policies
    ):
        raise ConfigError(
            f"distribution is {config.distribution}, but the action {facts.spaces.action} has no "
            "continuous part. Leave distribution out."
        )
    if config.memory_reads == "rewards" and facts.spaces.agents:
        raise ConfigError(
            f"memory_reads is rewards, but {config.env_name} has several agents. "
            "Put the last reward into the observation instead."
        )
    if given(config).get("envs") == 1 and config.actors == "auto":  # That asks for one copy in all.
        config = dataclasses.replace(config, actors=1)
    if given(config).get("envs") == 1 and not (
        facts.seats or facts.fixed_size or len(config.tasks) > 1
    ):
        config = dataclasses.replace(config, envs_per_actor=config.envs_per_actor or 1)
    if facts.fixed_size and not (config.dials_in and config.envs_per_actor):
        if config.envs_per_actor not in (None, facts.fixed_size):
            raise ConfigError(
                f"envs_per_actor is {config.envs_per_actor}, but {config.env_name} always holds "
                f"{facts.fixed_size} environments. "
                "Leave it out, or have the callable take num_envs."
            )
        config = dataclasses.replace(config, envs_per_actor=facts.fixed_size)
    if "frame_stack" not in given(config) and config.preset in ("auto", *TEXTBOOK):
        config = dataclasses.replace(config, frame_stack=facts.spaces.stacked_frames or 1)
    preset = _preset(config, facts)
    needs = needs_of((PRESETS[preset] | given(config))["algo"])
    adapted = defaults.for_layout(config, facts, preset, on_gpu, needs.recipe)
    envs = int((PRESETS[preset] | adapted | given(config))["envs"])
    sizes = defaults.group_sizes(config, facts, envs)
    if facts.rewards_goals and needs.long_replay:
        adapted["hindsight"] = _HINDSIGHT
    elif facts.spaces.goal_leaves and needs.long_replay and given(config).get("hindsight"):
        raise ConfigError(
            f"hindsight is set, but {config.env_name} has no compute_reward. Name a function "
            "that stands in for it as --goal-reward."
        )

    def with_groups_of(size: int | None) -> Settings:
        sized = dataclasses.replace(config, envs_per_actor=size)
        return resolve(sized, preset, adapted, needs.recipe)

    for size in sizes[:-1]:
        # This size may conflict with those that the user set.
        with contextlib.suppress(ConfigError):
            return needs.suited(with_groups_of(size), facts.spaces)
    return needs.suited(with_groups_of(sizes[-1]), facts.spaces)


def typed_names(config: Config) -> frozenset[str]:
    return frozenset(chosen_by_user(config).keys() - config.from_stored_run)


def check_settings(config: Config, facts: EnvFacts, typed: Collection[str]) -> None:
    """Refuse bad settings, and any of the `typed` that can have no effect.

    It is always allowed to turn a thing off, and to type a number that it would have had anyway.
    """
    settings = complete(config, facts)
    idle, recipe = idle_settings(settings, facts.spaces), needs_of(settings.algo).recipe
    for name in sorted(idle.keys() & typed):
        without = Config(**{k: x for k, x in given(config).items() if k != name})
        usual = getattr(complete(without, facts), name)
        usual = recipe.for_vectors.get(name) if name in recipe.ignored else usual
        if (value := getattr(settings, name)) and (value is True or value != usual):
            raise ConfigError(
                f"{name} is set, but has no effect, since {idle[name]}. Leave it out."
            )


def require_room_for_a_batch(settings: Settings) -> None:
    if settings.steps and settings.batch_steps > most_steps_for(settings.steps):
        raise ConfigError(
            f"steps is {settings.steps:,}, but one batch takes {settings.batch_steps:,}. "
            "Raise steps, or lower envs, unroll_steps or batch_steps."
        )


def cpu_share(trial: Trial | None) -> float:
    """The share of its working time in which an actor will need a core."""
    if trial is None:
        return 0.05  # A step that takes seconds is most likely waiting. Measurements correct this.
    if not trial.steps or math.isclose(trial.step_seconds, 0):
        return 1.0
    cpu = trial.step_cpu_seconds + _INFERENCE_SECONDS
    share = cpu / (trial.step_seconds + _INFERENCE_SECONDS)
    return 1.0 if share > 0.75 else max(0.01, share)
