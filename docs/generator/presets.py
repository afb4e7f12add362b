"""The page of presets, from the settings that each resolves to."""

from collections.abc import Iterator, Mapping
from typing import Any, get_args

from pronk.config.fields import SETTINGS, given
from pronk.config.resolving import resolve
from pronk.config.setting import FROM_PRESET
from pronk.config.settings import Config
from pronk.launch.run.defaults import _AGENT_SIZES, _SELF_PLAY

from .markdown import setting_link, shown, table

_OPEN = [name for name, setting in SETTINGS.items() if setting.default is FROM_PRESET]
_COLUMNS = 4


def page() -> Iterator[str]:
    presets = [name for name in get_args(SETTINGS["preset"].type) if name != "auto"]
    yield "# Presets"
    yield (
        f"A preset fills every setting that you leave out. {setting_link('preset')} says what each "
        "is for. Sizes that you leave out give way to those that you set, and a run's "
        "`config.toml` shows the outcome. `discrete` and `continuous` have unrolls of 64 and "
        "batches of 1,024 if you set a budget under 100k steps. The sizes and the replay of "
        "`image` and `atari` [follow the budget](../images.md#the-recipe), and are shown for one "
        "under 410k steps. The network `structured` has "
        "[some values of its own](../structures.md#what-the-spaces-lead-to)."
    )
    yield "## Values"
    for start in range(0, len(presets), _COLUMNS):
        yield _values({f"`{name}`": _resolved(name) for name in presets[start : start + _COLUMNS]})

    yield "## Other algorithms"
    yield "`--algo a2c` and `--algo sac` change the preset, here `discrete` or `image`."
    kinds = {"discrete": "vectors", "image": "images"}
    columns = {
        f"`{algo}`, {kind}": _resolved(preset, algo=algo)
        for algo in ("a2c", "sac")
        for preset, kind in kinds.items()
    }
    yield _values(columns | {"`sac`, goals": _resolved("discrete", algo="sac", hindsight=0.8)})
    yield "With the `atari` preset, A2C has `nature-cnn`."

    yield "## Sizes by width"
    yield "These are the unroll, the batch and the minibatch, by [one rule](../learning.md#width)."
    kinds = {
        "`discrete`": ("discrete", "ppo"),
        "`image`, on a short budget": ("image", "ppo"),
        "SAC": ("discrete", "sac"),
    }
    rows = (
        [shown(envs), *(_sizes(preset, algo=algo, envs=envs) for preset, algo in kinds.values())]
        for envs in (16, 64, 256, 1024, 4096)
    )
    yield table(["`envs`", *kinds], rows)

    yield "## Several agents"
    yield (
        "These replace the values of any preset but the textbook ones. The batch grows with the "
        "number of policies, up to four. In self-play, a board of 5x5 to 19x19 cells gets "
        "`board-cnn`, and the discount is low because a quick win leaves less to chance."
    )
    yield _values({"Agents": _AGENT_SIZES, "Self-play": _AGENT_SIZES | _SELF_PLAY})


def _resolved(preset: str, **settings: Any) -> dict[str, Any]:
    return given(resolve(Config(**settings), preset))


def _sizes(preset: str, **settings: Any) -> str:
    found = _resolved(preset, **settings)
    return "; ".join(shown(found[f"{x}_steps"]) for x in ("unroll", "batch", "minibatch"))


def _values(columns: Mapping[str, Mapping[str, Any]]) -> str:
    rows = (
        [setting_link(name), *(shown(values.get(name, "")) for values in columns.values())]
        for name in _OPEN
        if any(name in values for values in columns.values())
    )
    return table(["Setting", *columns], rows)
