"""Brings what earlier releases stored up to date.

Each function takes plain data, and leaves data of this release as it is.
"""

from typing import Any

CHECKPOINT_FORMAT = 3
RETIRED = {
    "final_value_weight": 1,
    "refresh_targets": False,
    "entropy_floor": 0,
    "bounds_weight": 0,
}
"""The settings that are gone, each with the value that had no effect."""


def upgraded_settings(table: dict[str, Any]) -> dict[str, Any]:
    """A run's settings, with each that it lacks set to what that run did."""
    return added_settings(table) | without_retired(table)


def without_retired(table: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in table.items() if name not in RETIRED}


def retired_in(table: dict[str, Any]) -> list[str]:
    """The settings of a file that once had an effect, and now have none."""
    return [name for name, off in RETIRED.items() if table.get(name, off) != off]


def added_settings(table: dict[str, Any]) -> dict[str, Any]:
    second_release = "self_play" in table
    return {
        "eval_env_kwargs": {},
        "policies": "auto",
        "self_play": False,
        "lag_penalty": False,
        "extra_loss": None,
        "anneal_entropy": False,
        "memory": "lstm" if table.get("lstm") else "none",
        "memory_window": 64,
        "activation": "relu",
        "eval_steps": None,
        "eval_episodes": 20,
        "imitate": None,
        "train_wrappers": (),
        "opponent": None,
        "critic_only": (),
        "critic_norm": False,
        "max_entities": 64,
        "samples_per_step": 256.0,
        "recency": 1.0,
        "replay_steps": 1_000_000,
        "two_traces": False,
        "anneal_std": False,
        "max_kl": None,
        "novelty_weight": 0.0,
        "hold_noise": False,
        "short_start": False,
        "stagger_episodes": False,
        "critic_rate_factor": 1.0,
        "critic": "auto",
        "distribution": "gaussian",
        "advantage_scale": "batch" if table.get("clip_rewards") else "running",
        "attend_to_motion": second_release,
        "uneven_start": False,
        "compile": "auto",
        "choose_from": (),
        "attention": False,
        "memory_reads": "observations",
        "max_envs": None,
        "fit_epochs": False,
        "fit_horizon": False,
        "limit": (),
        "durations": None,
        "goal_reward": None,
        "hindsight": 0.0,
        "env_device": "cpu",
    }


def upgrade_checkpoint(record: dict[str, Any], tensors: dict[str, Any]) -> None:
    """Change a checkpoint's record and tensors in place."""
    record["settings"] = upgraded_settings(record["settings"])
    if record["format"] == 1:
        _from_format_1(record, tensors)
    if record["format"] <= 2:
        _from_format_2(record, tensors)


def _from_format_2(record: dict[str, Any], tensors: dict[str, Any]) -> None:
    settings, progress = record["settings"], record["progress"]
    spent = [progress.get(x, 0) / settings[x] for x in ("steps", "seconds") if settings.get(x)]
    taught = settings.get("init_from") or settings["imitate"]
    separate = any("value_encoder." in name for name in tensors)
    if settings["memory"] != "none" and settings["critic"] == "auto" and not separate:
        settings["critic"] = "shared"  # With a memory, that is what auto meant.
    progress["exploration"] = {"explored": 1.0 if taught else max(spent, default=0.0)}
    for name, tensor in list(tensors.items()):
        if name.endswith("rewards/scale"):  # Its last row said which tasks had had a reward.
            tensors[name.removesuffix("scale") + "rewarded"] = tensor[-1].clone()
        if name.endswith("rewards/standstill"):  # It had no rate of positive rewards.
            tensors[name] = tensor[[0, 1, 2, 2, 3, 4, 5, 5, 6, 7]]
            tensors[name][[3, 7]] = 1  # A rate of 1 cannot rise, so it ends no bonus.
        # Standardised observations were clipped, so their tails counted for nothing.
        if name.startswith("model/") and name.endswith(".normaliser.mean"):
            tensors[name.removesuffix("mean") + "tail"] = tensor.new_zeros(())
            tensors[name.removesuffix("mean") + "far"] = tensor.new_ones(tensor.shape)


def _from_format_1(record: dict[str, Any], tensors: dict[str, Any]) -> None:
    for name, tensor in list(tensors.items()):
        # Observation statistics were relative to 0.
        if name.startswith("model/") and name.endswith(".normaliser.mean"):
            tensors.setdefault(name.removesuffix("mean") + "origin", tensor * 0)
    progress = record["progress"]
    # The best policy was chosen by its last 20 returns, or by its rating.
    samples = [x["returns"] for x in progress.get("tasks", {}).values()] or [
        progress.get("returns")
    ]
    if (rating := progress.get("best_scores", {}).get("rating")) is not None:
        samples = [[rating] * 20]
    progress["best_choosing"] = [
        {"count": len(last), "total": sum(last), "squares": sum(x * x for x in last)}
        for last in (returns[-20:] for returns in samples if returns)
    ]
