"""One run of a sweep. This is the process in which it trains."""

import logging
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ...config.fields import ARGUMENTS
from ...config.seal import REACHING
from ...config.settings import Config
from ...learner.scores.costs import excess_in
from ...learner.scores.evaluation import chooses_best
from ...system.child import as_child
from ...system.errors import ConfigError, RunError
from ...system.machine import keep_to_cores
from ..folder import CONFIG
from ..run.run import Outcome, resume_run, start_run
from .messages import SAVE_SECONDS, Finished, Orders, Reading, Score
from .scores import score_of, score_of_evaluation

_EPISODES = 50
# No other evaluation starts from these, so their episodes have had no say in any choice.
_SEED_TO_RANK, _SEED_TO_REPORT = 700_001, 900_001


def train(orders: Orders, send: Callable[[object], None]) -> None:
    held_out = chooses_best(Config(**orders.settings))

    def report(metrics: dict[str, Any]) -> None:
        left, score = metrics["seconds_left"], score_of(metrics, held_out=held_out)
        if left is not None and score is not None:
            total = metrics["steps"] + left * metrics["steps_per_second"]
            steps = metrics["eval_at_steps"] if held_out else metrics["steps"]
            send(Reading(steps / (total or 1), score))

    run = Path(orders.settings["run_dir"])
    try:
        outcome = _start_or_resume(orders, report)
        if outcome.signal:
            return
        score = score_of(outcome.summary, held_out=held_out)
        if score is None and not held_out and outcome.summary["episodes"]:
            score = _play(orders, _SEED_TO_RANK)  # Too few episodes ended for an unbiased mean.
    except (ConfigError, RuntimeError) as error:
        gpu_failed = bool(re.search("GPU|CUDA|cuda", str(error))) and not _gpu_works(orders)
        if not (gpu_failed or isinstance(error, ConfigError | RunError)):
            raise
        return send(Finished(None, str(error), gpu_failed))
    problem = f"No {'evaluation' if held_out else 'episode'} ended; see {run}."
    send(Finished(score, problem if score is None else "", excess=excess_in(outcome.summary)))


def rescore(orders: Orders, send: Callable[[object], None]) -> None:
    try:
        send(Finished(_play(orders, _SEED_TO_REPORT)))
    except (ConfigError, RunError) as error:
        send(Finished(None, str(error)))


def _start_or_resume(orders: Orders, report: Callable[[dict[str, Any]], None]) -> Outcome:
    config, run = Config(**orders.settings), Path(orders.settings["run_dir"])
    if not (run / CONFIG).exists():
        return start_run(config, report, shown=logging.WARNING, allow=orders.allow)
    # The sweep's own command gives all that a stored run would otherwise have to ask for.
    own = {name: getattr(config, name) for name in ("device", "env", *ARGUMENTS, *REACHING)}
    return resume_run(
        run,
        own,
        report,
        shown=logging.WARNING,
        allow=orders.allow | config.user_modules,
        replay_calls=False,
        whole_tables=True,
    )


def _play(orders: Orders, seed: int) -> Score:
    """Score a finished run on new episodes, in the same terms as the sweep has scored it."""
    import torch

    from ...policy.restoring import open_policy
    from ..playing.episodes import MAX_STEPS, Plan
    from ..playing.evaluate import in_environment, score_policy

    torch.set_num_threads(1)
    config = Config(**orders.settings)
    held_out, allow = chooses_best(config), orders.allow | config.user_modules
    policy = open_policy(orders.settings["run_dir"], best=held_out, allow=allow)
    if policy.settings.tasks != config.tasks:
        raise ConfigError(f"{config.run_dir} holds a run of another environment.")
    policy = in_environment(
        policy, env_kwargs=config.env_kwargs | config.eval_env_kwargs, wrappers=config.wrappers
    )
    plan = Plan(_EPISODES, MAX_STEPS, greedy=held_out, seed=seed + config.seed % 10_000)
    result = score_policy(policy, plan, opponent="random" if config.self_play else config.opponent)
    if not config.self_play:
        result.pop("win_rate", None)
    return score_of_evaluation(result)


def _gpu_works(orders: Orders) -> bool:
    """Whether the run's GPU computes, and other programs leave at least half of its memory."""
    import torch

    if not (device := orders.settings["device"]).startswith("cuda"):
        return True
    try:
        square = torch.ones(8, 8, device=device)
        (square @ square).sum().item()
        free, total = torch.cuda.mem_get_info(square.device)
        return 2 * (free + torch.cuda.memory_reserved(square.device)) >= total
    except Exception:  # torch raises several kinds, AssertionError among them.
        return False


if __name__ == "__main__":
    with as_child("pronk-trial", SAVE_SECONDS) as (parent, given_orders):
        keep_to_cores(given_orders.cores)
        (rescore if given_orders.rescore else train)(given_orders, parent.send)
