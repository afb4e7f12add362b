"""What a run does about its teacher, its opponent and its training wrappers before it starts."""

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING

from ...actors.probing.probe import EnvFacts
from ...config.resolved import Settings
from ...config.settings import Config
from ...protocol.spaces.spaces import Spaces
from ...system.errors import ConfigError, RunError
from ...system.trust import Trust
from . import prepare

if TYPE_CHECKING:
    from ...policy.checkpoint import Checkpoint


def check_combination(config: Config, facts: EnvFacts, trust: Trust | None) -> None:
    """Refuse what cannot work in this environment. It needs no torch, and so is quick."""
    if config.opponent and len(facts.spaces.agents) < 2:
        raise ConfigError(
            f"opponent is set, but {config.env_name} has a single agent. Leave it out, or name a "
            "PettingZoo environment."
        )
    if config.opponent and config.self_play:
        raise ConfigError("opponent and self_play both say whom the policy meets. Set only one.")
    if config.opponent not in (None, "random", *config.code_names):
        raise ConfigError(
            f"opponent is {config.opponent}. In training it must be random or module:callable. "
            "To meet a run's policy, name a function that calls its act."
        )
    if config.train_wrappers:
        plain = dataclasses.replace(config, train_wrappers=())
        with prepare.start_probe(plain, 0, expected=facts.spaces, trust=trust) as probe:
            try:
                probe.facts(config.stall_seconds)
            except (ConfigError, RunError) as error:
                raise ConfigError(
                    f"Evaluation leaves train_wrappers out, and without them: {error} A wrapper "
                    "that changes the spaces belongs in wrappers."
                ) from None


def check_stored_scripts(config: Config, trust: Trust, *, teaches: bool) -> None:
    """A stored run may name only trusted code as its opponent or teacher."""
    names = config.opponent, config.imitate if teaches else None
    trust.check_parts(name for name in names if name and name in config.code_names)


def starting_policy(
    settings: Settings,
    spaces: Spaces,
    source: "Checkpoint | None",
    allow: frozenset[str],
    run: Path,
    *,
    resumed: bool,
) -> "Checkpoint | None":
    """The source, after any lesson. A resumed run has had its lesson, and has met its opponent."""
    if resumed or not (settings.imitate or settings.opponent):
        return source
    from ..imitation.process import rehearse, taught

    if settings.imitate:
        return taught(settings, spaces, source, allow, run)
    rehearse(settings, spaces, allow)
    return source


def check_scripts(config: Config, allow: frozenset[str]) -> None:
    """The same checks, for `pronk check` and before a sweep."""
    if not (config.imitate or config.opponent or config.train_wrappers):
        return
    with prepare.start_probe(config, prepare.TRIAL_SECONDS) as probe:
        facts = probe.facts(config.stall_seconds)
        probe.trial(2 * prepare.TRIAL_SECONDS)
    check_combination(config, facts, None)
    if config.imitate or config.opponent:
        from ..imitation.process import rehearse

        rehearse(prepare.complete(config, facts), facts.spaces, allow)
