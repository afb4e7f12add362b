"""Commands' results as text."""

from typing import Any

from ...system.errors import shell_word
from ..display.numbers import as_flags, score, setting


def evaluation_text(result: dict[str, Any], max_steps: int) -> str:
    lines = [_mean_text(result)]
    if result["confidence_interval"] and "tasks" not in result:
        spread = (score(result[f"{name}_return"]) for name in ("std", "min", "max"))
        lines.append("Standard deviation {}, lowest {}, highest {}.".format(*spread))
    lines += [f"  {task}: {_mean_text(own)}" for task, own in result.get("tasks", {}).items()]
    lines += [
        f"  {role}: {score(x['mean_return'])}" for role, x in result.get("agents", {}).items()
    ]
    for name, label in ("win", "Wins"), ("draw", "Draws"), ("loss", "Losses"):
        if (rate := result.get(f"{name}_rate")) is not None:
            low, high = result[f"{name}_rate_interval"]
            lines.append(f"{label:6} {rate:6.1%} (95% confidence: {low:.1%} to {high:.1%})")
    if result["info"]:
        means = ", ".join(f"{key} {score(value)}" for key, value in result["info"].items())
        lines.append(f"At the end of an episode, on average: {means}.")
    if capped := result["capped_episodes"]:
        lines.append(f"{capped} did not end, and were cut at the step cap of {max_steps:,}.")
    if known := result.get("in_training"):
        lines.append(
            f"The run's own scores: {score(known['recent_return'])} in training, "
            f"and {score(known['eval_return'])} on held-out episodes."
        )
    return "\n".join(lines)


def export_text(result: dict[str, Any]) -> str:
    steps = result["verified_steps"]
    lines = [f"Wrote {result['onnx']}. ONNX Runtime agreed with the policy on {steps} steps."]
    for label in "input", "output":
        values = result[f"{label}s"].items()
        lines += [f"  {label:7}{name}: {x['type']} {x['shape']}" for name, x in values]
    return "\n".join(lines)


def sweep_text(result: dict[str, Any], output: str | None) -> str:
    rows = [["trial", *result["best"], "score", "state"]]
    for trial in result["trials"]:
        shown = "-" if trial["score"] is None else score(trial["score"])
        values = map(setting, trial["settings"].values())
        rows.append([str(trial["number"]), *values, shown, trial["state"]])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    best = as_flags(result["best"])
    lines += ["", f"Best: {best}"]
    if (fresh := result.get("best_fresh_score")) is not None:
        lines.append(
            f"On fresh episodes it scores {score(fresh)}. The table's best was partly luck."
        )
    lines.append(f"Next: pronk report {shell_word(result['run_dir'])}")
    if output:
        lines.append(f"Wrote {output}. Use it: pronk train --config {shell_word(output)}")
    return "\n".join(lines)


def _mean_text(result: dict[str, Any]) -> str:
    text = f"Mean return {score(result['mean_return'])} over {result['episodes']} episodes"
    if interval := result["confidence_interval"]:
        text += f" (95% confidence: {score(interval[0])} to {score(interval[1])})"
    return f"{text}."
