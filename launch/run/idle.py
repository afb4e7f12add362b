"""Settings that can have no effect. A run refuses them, and leaves them out of its file."""

from collections.abc import Iterator

from ...config.algorithms.ppo import PpoFields
from ...config.algorithms.recipe import OF_A_LONG_REPLAY
from ...config.resolved import Settings
from ...learner.algorithms.named import needs_of
from ...learner.algorithms.needs import may_fit_horizon
from ...protocol.spaces.spaces import Spaces
from ...protocol.spaces.structure import grid_axes, structure_of

MAY_BE_IDLE = frozenset(
    {*PpoFields.__annotations__, *OF_A_LONG_REPLAY}
    | {"minibatch_steps", "initial_std", "lstm_size", "hidden", "hold_noise", "short_start"}
)
"""Those of them that every run's file of the first release had."""


def idle_settings(settings: Settings, spaces: Spaces) -> dict[str, str]:
    """Why each has no effect. A user's own algorithm may read any setting."""
    if "algo" in settings.own_parts:
        return {}
    found = {
        x: why for holds, names, why in _rules(settings, spaces) if holds for x in names.split()
    }
    ignored = needs_of(settings.algo).recipe.ignored
    return found | dict.fromkeys(ignored, f"algo {settings.algo} does not use it")


def _rules(settings: Settings, spaces: Spaces) -> Iterator[tuple[object, str, str]]:
    """A condition, the settings that are idle if it holds, and the reason."""
    numbers = [own.continuous_size for own in spaces.policies]
    leaves = [leaf for own in spaces.policies for leaf in own.leaves]
    own_network = "network" in settings.own_parts
    own_critics = needs_of(settings.algo).values == "own critics"
    structured = settings.network == "structured"
    images = [
        settings.network != "mlp" and bool(x.image_axes) and not (structured and grid_axes(x))
        for x in leaves
    ]
    privileged = any(own.critic_leaves or own.team_state for own in spaces.policies)
    shared = settings.critic == "shared" or (
        settings.critic == "auto" and not privileged and (own_network or structured or any(images))
    )
    no_mlp = (own_network or all(images)) and not spaces.team_state
    yield not any(numbers), "initial_std anneal_std hold_noise", "the action is discrete"
    yield settings.schedule == "kl", "max_kl", "the schedule kl follows the KL itself"
    yield settings.distribution != "gaussian", "anneal_std", "it is for a Gaussian"
    yield settings.schedule != "linear", "anneal_std anneal_entropy", "it needs the linear schedule"
    yield not settings.entropy_weight, "anneal_entropy", "entropy_weight is 0"
    yield settings.memory == "none", "lstm_size memory_window memory_reads", "there is no memory"
    tables = (structure_of(x, (), wanted=structured).tables for x in spaces.policies)
    yield not structured, "choose_from", "it is for the network structured"
    yield not (settings.choose_from or any(tables)), "attention", "the network reads no table"
    yield settings.memory in ("lstm", "gru"), "memory_window", "it is for the transformer"
    yield shared, "critic_rate_factor", "the critic shares the policy's network"
    yield (shared or no_mlp) and not own_critics, "critic_norm", "the critic has no MLP of its own"
    yield no_mlp and not own_critics, "hidden activation", "the network has no built-in MLP"
    yield not any(x.feature for x in leaves), "max_entities", "the observation has no Sequence"
    motion = settings.optimiser == "muon" and spaces.stacked_frames > 1 and not own_network
    yield not motion, "attend_to_motion", "it is for Muon and a built-in CNN on an ALE game"
    yield (
        not spaces.goal_leaves,
        "hindsight",
        "the observation has no achieved_goal and desired_goal",
    )
    yield not settings.hindsight, "goal_reward", "only algo sac with hindsight uses it"
    yield settings.deterministic, "max_envs fit_epochs", "deterministic is set"
    fits = any(may_fit_horizon(settings, own) for own in spaces.policies)
    yield (
        not fits,
        "fit_horizon",
        "it is for one task of plain vectors, with no memory or durations",
    )
    yield not spaces.agents, "policies", "the environment has a single agent"
    yield spaces.agents, "hold_noise", "the environment has several agents"
    several = spaces.agents or len(settings.tasks) > 1
    yield several, "stagger_episodes short_start", "the run has several agents or tasks"
