"""The environment in which a script is scored, when there is no run to take it from."""

from ...actors.probing.probe import ProbeOrders
from ...actors.probing.trial import examine
from ...config.resolved import EnvSettings
from ...config.settings import Config
from ...policy.checkpoint import Checkpoint
from ...system.errors import ConfigError
from . import prepare


def without_policy(config: Config) -> Checkpoint:
    """A checkpoint with no weights, and the settings and spaces that a new run would have."""
    if not config.env:
        raise ConfigError("No run is named, so say where to play, as in --env CartPole-v1.")
    if config.dials_in:  # The connection that is looked at must also play.
        facts = examine(ProbeOrders(EnvSettings.of(config, None), config.seed, 0), lambda _: None)
        return Checkpoint(prepare.complete(config, facts), facts.spaces, {}, {}, {"steps": 0})
    with prepare.start_probe(config, prepare.TRIAL_SECONDS) as probe:
        facts = probe.facts(config.stall_seconds)
        probe.trial(2 * prepare.TRIAL_SECONDS)  # The trial may add an action mask to the spaces.
    return Checkpoint(prepare.complete(config, facts), facts.spaces, {}, {}, {"steps": 0})
