"""Commands' results as text."""

from typing import Any

from ...system.errors import shell_word
from ..display.numbers import as_flags, score, setting
from ..display.panel import cost_rows


def evaluation_text(result: dict[str, Any], max_steps: int) -> str:
    lines = [_mean_text(result)]
    lines += [f"  {own['name']}: {_mean_text(own)}" for own in result.get("seeds", ())]
    if result["confidence_interval"] and not result.keys() & {"tasks", "seeds"}:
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
    lines += [f"{label}: {text}" for label, text in cost_rows(result)]
    lines += _mishaps(result, max_steps)
    if known := result.get("in_training"):
        lines.append(
            f"The run's own scores: {score(known['recent_return'])} in training, "
            f"and {score(known['eval_return'])} on held-out episodes."
        )
    if result.get("without_train_wrappers"):
        lines.append("These episodes were played without the run's train_wrappers.")
    return "\n".join(lines)


def comparison_text(result: dict[str, Any], max_steps: int) -> str:
    policies = result["policies"]
    keys = list(dict.fromkeys(key for policy in policies for key in policy["info"]))
    rows = [
        ["policy", "mean return", "95% confidence", *keys, "wins" * ("win_rate" in policies[0])]
    ]
    for policy in policies:
        for indent, own in [("", policy), *(("  ", seed) for seed in policy.get("seeds", ()))]:
            wins = f"{own['win_rate']:.1%}" if "win_rate" in own else ""
            info = [score(own["info"][key]) if key in own["info"] else "-" for key in keys]
            rows.append([indent + own["name"], score(own["mean_return"]), _range(own), *info, wins])
    count = policies[0].get("seeds", policies)[0]["episodes"]
    lines = [*_aligned(rows), "", f"All played the same {count} episodes."]
    if not result["same_episodes"]:
        lines[-1] = f"Each played {count} episodes of its own, since seeds do not fix them here."
    for lead in result["differences"]:
        verdict = "is better than" if lead["mean"] > 0 else "is worse than"
        verdict = verdict if lead["differs"] else "shows no clear difference from"
        difference = "the paired difference"
        if by_limits := lead.get("by_limits"):
            verdict = "is better than" if by_limits > 0 else "is worse than"
            difference = "the limits decide that. The paired difference in return"
        lines.append(
            f"{lead['name']} {verdict} {lead['against']}: {difference} is "
            f"{score(lead['mean'])} (95% confidence: {_range(lead)})."
        )
    lines += [f"{x['name']}, {key}: {text}" for x in policies for key, text in cost_rows(x)]
    lines += [f"{x['name']}: {text}" for x in policies for text in _mishaps(x, max_steps)]
    return "\n".join(lines)


def _mishaps(result: dict[str, Any], max_steps: int) -> list[str]:
    lines = []
    if capped := result["capped_episodes"]:
        lines.append(f"{capped} did not end, and were cut at the step cap of {max_steps:,}.")
    if broken := result["broken_episodes"]:
        lines.append(
            f"{broken} broke: they met a NaN or an infinity, and are counted all the same."
        )
    return lines


def export_text(result: dict[str, Any]) -> str:
    steps = result["verified_steps"]
    if "c" in result:
        lines = [f"Wrote {result['c']}. Compile it with your program, and call:"]
        lines.append(f"  {result['declaration']};")
    else:
        lines = [f"Wrote {result['onnx']}. ONNX Runtime agreed with the policy on {steps} steps."]
    for label in ("input", "output") if "onnx" in result else ():
        values = result[f"{label}s"].items()
        lines += [f"  {label:7}{name}: {x['type']} {x['shape']}" for name, x in values]
    if why := result.get("not_played"):
        lines.append(f"Greedy and sampled play were not compared. {why}")
    elif "differs" in result:
        greedy, sampled = result["greedy_return"], result["sampled_return"]
        lines.append(f"Mean return: {score(greedy)} greedy, and {score(sampled)} sampled.")
        if result["differs"] and greedy < sampled and not result["sampled"]:
            lines.append("This model is greedy, which plays worse. Export it with --sampled.")
        elif result["differs"] and greedy > sampled and result["sampled"]:
            lines.append("Greedy play is better. Give zeros as the noise, or leave --sampled out.")
    return "\n".join(lines)


def sweep_text(result: dict[str, Any], output: str | None) -> str:
    rows = [["trial", *result["best"], "score", "state"]]
    for trial in result["trials"]:
        shown = "-" if trial["score"] is None else score(trial["score"])
        values = map(setting, trial["settings"].values())
        rows.append([str(trial["number"]), *values, shown, trial["state"]])
    lines = _aligned(rows)
    best = as_flags(result["best"])
    lines += ["", f"Best: {best}"]
    if any(trial["state"] == "over_limit" for trial in result["trials"][:1]):
        lines.append("No trial kept the limits. This one came closest to them.")
    if (fresh := result.get("best_fresh_score")) is not None:
        lines.append(f"On fresh episodes it scores {score(fresh)}. Those did not choose it.")
    lines.append(f"Next: pronk report {shell_word(result['run_dir'])}")
    if output:
        lines.append(f"Wrote {output}. Use it: pronk train --config {shell_word(output)}")
    return "\n".join(lines)


def _aligned(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def _range(result: dict[str, Any]) -> str:
    interval = result["confidence_interval"]
    return f"{score(interval[0])} to {score(interval[1])}" if interval else "unknown"


def _mean_text(result: dict[str, Any]) -> str:
    text = f"Mean return {score(result['mean_return'])} over {result['episodes']} episodes"
    if interval := result["confidence_interval"]:
        text += f" (95% confidence: {score(interval[0])} to {score(interval[1])})"
    return f"{text}."
