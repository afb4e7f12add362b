"""The live panel."""

from collections.abc import Mapping
from typing import Any

from ...config.resolved import Settings
from ...system.errors import printable
from .numbers import amount, counted, duration, score, size, speed

_CURVE_POINTS = 48
_BLOCKS = "▁▂▃▄▅▆▇█"
_MOST_LISTED = 8


def headline(m: Mapping[str, Any]) -> str:
    """The score by which a run is followed."""
    if (rating := m.get("self_play", {}).get("rating")) is not None:
        return f"rating {rating:,.0f}"
    if (normalised := m.get("normalised_score")) is not None:
        return f"score {normalised:+.2f} (normalised)"
    return f"return {recent_return(m)}"


def caveats(m: Mapping[str, Any]) -> list[str]:
    """A sentence on each thing that the scores alone would hide."""
    sentences = {
        "broken_episodes": "{:,} of the training episodes met a NaN or an infinity.",
        "eval_broken_episodes": "{:,} of the evaluated episodes met a NaN or an infinity.",
        "eval_capped_episodes": "{:,} of the evaluated episodes were cut at 27,000 steps. "
        "pronk eval --max-steps plays longer ones.",
        "failed_evaluations": "{:,} of the evaluations failed; logs/evaluation.log says why.",
    }
    if m.get("eval_return") is None:
        sentences["failed_evaluations"] = (
            "Every evaluation failed, so there is no evaluated score; logs/evaluation.log says why."
        )
    return [text.format(m[key]) for key, text in sentences.items() if m.get(key)]


def recent_return(m: Mapping[str, Any]) -> str:
    """Of a run, a task or a role."""
    if m["recent_return"] is None and m.get("episodes"):
        return "(the first episodes have not all ended)"
    return score(m["recent_return"])


def evaluated(m: Mapping[str, Any]) -> str:
    """What follows a training score, if there has been an evaluation."""
    return "" if m.get("eval_return") is None else f"  evaluated {score(m['eval_return'])}"


def cost_rows(m: Mapping[str, Any]) -> list[tuple[str, str]]:
    """Each cost's key, and a text that sets it beside its limit."""
    rows = []
    for key, own in m.get("limits", {}).items():
        cost, (low, high) = m["costs"][key], map(score, own["confidence_interval"])
        side = "over" if cost > own["limit"] else "within"
        text = f"{score(cost)} (95% confidence: {low} to {high}), {side} its limit of "
        rows.append((key, f"{text}{own['limit']:g}; {own['share_over']:.0%} of episodes are over"))
    return rows


def score_rows(m: Mapping[str, Any]) -> list[tuple[str, str]]:
    """A label and a text for each task, role and cost, and for self-play."""
    parts = [*m.get("tasks", {}).items(), *m.get("agents", {}).items()]
    rows = [(name, f"return {recent_return(x)}{evaluated(x)}") for name, x in parts[:_MOST_LISTED]]
    if len(parts) > _MOST_LISTED:
        rows.append(("others", f"{len(parts) - _MOST_LISTED} more are in the metrics"))
    if (play := m.get("self_play")) and (wins := play["win_rate_against_random"]) is not None:
        text = f"{headline(m)}   wins {wins:.0%} against random"
        rows.append(("self-play", f"{text}   {counted(play['snapshots'], 'snapshot')}"))
    return rows + cost_rows(m)


class Panel:
    def __init__(self) -> None:
        self._curve: list[float] = []
        self._stride, self._points = 1, 0

    def drawn(self, metrics: Mapping[str, Any], settings: Settings, lag: float) -> Any:
        import rich.panel
        from rich.table import Table
        from rich.text import Text

        grid = Table.grid(padding=(0, 2))
        grid.add_column(style="dim", no_wrap=True, max_width=20)
        for label, text, style in self._rows(metrics, settings, lag):
            grid.add_row(Text(printable(label)), Text(printable(text), style))
        title = Text(printable(settings.env_name), "bold")
        return rich.panel.Panel(grid, title=title, title_align="left", width=100)

    def _rows(
        self, m: Mapping[str, Any], settings: Settings, lag: float
    ) -> list[tuple[str, str, str]]:
        budget = f" of {amount(settings.steps)}" if settings.steps else ""
        machine = f"CPU {m['cpu_use']:.0%}   memory {size(m['memory_bytes'])}"
        if "gpu_use" in m:
            machine += f"   GPU {m['gpu_use']:.0%}"
        if "gpu_memory_bytes" in m:
            machine += f"   GPU memory {size(m['gpu_memory_bytes'])}"
        label, _, value = headline(m).partition(" ")
        rows = [
            (
                "steps",
                f"{amount(m['steps'])}{budget}   {speed(m)}   "
                f"{duration(m['seconds'])} elapsed   {duration(m['seconds_left'])} left",
                "bold",
            ),
            (label, f"{value}  {self._spark(m)}{evaluated(m)}", "green"),
            *((name.rpartition(":")[2], text, "") for name, text in score_rows(m)),
            *(("", text, "yellow") for text in caveats(m)),
            (
                "lag",
                f"{lag:.1f} batches (limit {settings.max_lag})   "
                f"{amount(m['dropped_steps'])} steps dropped",
                "",
            ),
            ("learner", _phases(m["learner_time"]), ""),
            ("actors", _phases(m["actor_time"]), ""),
            ("machine", machine, ""),
        ]
        for name, host in list(m["hosts"].items())[:_MOST_LISTED]:
            parked = f" (+{host['parked_actors']} parked)" if host["parked_actors"] else ""
            envs = counted(host["envs_per_actor"], "seat" if "agents" in m else "env")
            layout = f"{counted(host['actors'], 'actor')}{parked} x {envs}"
            rows.append((name, f"{layout}   {speed(host)}", ""))
        if len(m["hosts"]) > _MOST_LISTED:
            rows.append(("", f"and {len(m['hosts']) - _MOST_LISTED} more hosts", ""))
        verdict = m["verdict"]
        rows.append(("speed", verdict["text"], "cyan"))
        rows += [("", text, "yellow") for text in verdict["warnings"].values()]
        learning = verdict["learning"]
        return [*rows, ("learning", learning["text"], "yellow" if learning["cause"] else "cyan")]

    def _spark(self, metrics: Mapping[str, Any]) -> str:
        """The whole run's score in a few characters, thinned as the run grows."""
        play = metrics.get("self_play")
        value = (
            play["rating"] if play else metrics.get("normalised_score", metrics["recent_return"])
        )
        if value is None:
            return ""
        if self._points % self._stride == 0:
            self._curve.append(value)
        self._points += 1
        if len(self._curve) > _CURVE_POINTS:
            self._curve, self._stride = self._curve[::2], 2 * self._stride
        low, span = min(self._curve), max(self._curve) - min(self._curve) or 1.0
        return "".join(_BLOCKS[round((x - low) / span * (len(_BLOCKS) - 1))] for x in self._curve)


def _phases(shares: Mapping[str, float]) -> str:
    shown = (item for item in shares.items() if item[1] >= 0.005 or item[0] == "wait")
    return "   ".join(f"{phase} {share:.0%}" for phase, share in shown)
