"""Starting from a saved policy whose observation or action is not quite the same.

Each row and column of a weight has a label that says what it stands for. Those that both networks
have are copied. A new input gets weights of 0, so the policy acts as it did until it learns more.
"""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ...config.resolved import Settings
from ...policy.distribution import Gaussian
from ...policy.model import Model, build_memory
from ...policy.networks.encoders import UserEncoder
from ...policy.networks.entities import EntityInput
from ...policy.networks.labels import (
    Label,
    Labels,
    encoder_layout,
    fixed_shape,
    input_labels,
    numbered,
)
from ...policy.squashed import Squashed
from ...protocol.spaces.space import Space
from ...system.errors import ConfigError

_NEW_OPTION_GAP = 3.0
"""A new option's logit is this far below the mean of the old ones. So it is never the greedy
choice, and is tried at most e^-3 times as often as an average option."""
_SPOKEN = {"agent": "which agent it plays", "state": "the environment's state()"}


class Unfit(ConfigError):
    """The two networks have too little in common. The message says how the new one differs."""


class _Part(NamedTuple):
    tensor: Tensor
    axes: dict[int, Labels]
    """The labels along each axis that depends on the spaces."""


@torch.no_grad()
def take_what_fits(old: Model, new: Model, settings: Settings) -> list[str]:
    """Fill an initialised model from the old one, and say what was new and what was left out."""
    theirs = _Labelled(old, new)
    ours = _Labelled(new, old)
    for what, before, now in (
        ("observation", theirs.seen, ours.seen),
        ("action", theirs.outputs, ours.outputs),
    ):
        if set(before).isdisjoint(now):
            was, found = (getattr(model.spaces, what) for model in (old, new))
            raise Unfit(f"its {what} space is {found}, not {was}")
    sources, parts = theirs.parts(settings), ours.parts(settings)
    if isinstance(old.encoder, UserEncoder) and _outline(old.encoder) != _outline(new.encoder):
        raise Unfit(
            f"its observation changes the layers of {settings.network}, and pronk cannot tell "
            "what is new in them"
        )
    if old.value_encoder is None:  # The values were read from the policy's features.
        sources |= {f"value_{x}": part for x, part in sources.items() if x.startswith("encoder.")}
    unfit = [name for name in parts if name in sources and not _fits(sources[name], parts[name])]
    if wrong := [name for name in unfit if not name.startswith("value_")]:
        raise Unfit(
            f"its spaces give {wrong[0]} another shape, and pronk cannot tell what in it is new"
        )
    # A shared critic's layers have no LayerNorm, and a separate one's cannot become the policy's.
    if old.value_encoder is None:
        values_fit = not (unfit or _has_norm(new))
    else:
        values_fit = not unfit and new.value_encoder is not None
    for name, part in parts.items():
        if name in sources and (values_fit or not name.startswith("value_")):
            _copy(sources[name], part)
        elif name.endswith((".context.weight", ".gate.shifts")):  # They add to older layers.
            part.tensor.zero_()
    _start_new_options(new, ours.rows, set(theirs.outputs))
    if isinstance(new.distribution, Squashed) and isinstance(old.distribution, Gaussian):
        spreads = new.distribution.outputs_for(old.distribution.log_std.mean())
        new.policy_head.bias[-new.distribution.numbers :] = spreads
        ours.outputs = ours.outputs[: -new.distribution.numbers]  # The spreads are nothing new.
    return [
        *_changes(theirs.seen, ours.seen, "New to the policy, with weights of 0: {}."),
        *_changes(
            ours.seen, theirs.seen, "Gone from the policy's inputs, so it may act worse: {}."
        ),
        *_changes(theirs.read + ours.seen, ours.read, "New to the critic: {}."),
        *_changes(
            theirs.outputs,
            ours.outputs,
            "New in the action: {}. An option starts unlikely, and a number in mid-range.",
        ),
        *_changes(ours.outputs, theirs.outputs, "Gone from the action: {}."),
        *["The critic does not fit, so it starts afresh."] * (not values_fit),
    ]


class _Labelled:
    """A model's tensors, under names that say which input they belong to."""

    def __init__(self, model: Model, other: Model) -> None:
        spaces, self._model = model.spaces, model
        own = _names(spaces.observation, other.spaces.observation, "observation")
        self._names = own + spaces.paths[len(own) :]
        each = list(map(input_labels, model.leaves, self._names))
        self.read = list(itertools.chain(*each))
        self.seen = list(itertools.chain(*model.policy_inputs(each)))
        names = _names(spaces.action, other.spaces.action, "action")
        leaves = list(zip(spaces.action.leaves, names, strict=True))
        self._numbers = [x for leaf, name in leaves for x in _number_labels(leaf, name)]
        self.outputs = [x for leaf, name in leaves for x in _option_labels(leaf, name)]
        for output in range(model.distribution.outputs_each):
            self.outputs += [Label(name, (detail, output)) for name, detail in self._numbers]
        head, feedback = model.policy_head, model.feedback
        firsts = list(itertools.accumulate(spaces.choice_counts, initial=0))
        pairs = zip(firsts, head.rows, strict=False)
        self.rows = [x for first, rows in pairs for x in self.outputs[first : first + len(rows)]]
        self.rows += self.outputs[firsts[-1] :] + numbered("query", head.out_features - head.plain)
        """For each output of the head's dense layer."""
        places = zip(feedback.choices.tolist(), feedback.options.tolist(), strict=True)
        self._feedback = [self.outputs[firsts[choice] + option] for choice, option in places]
        self._feedback += self._numbers * bool(feedback.size) + numbered("reward", feedback.rewards)

    def parts(self, settings: Settings) -> dict[str, _Part]:
        model, modules = self._model, self._input_modules()
        axes: dict[str, dict[int, Labels]] = {"distribution.log_std": {0: list(self._numbers)}}
        for index, (source, name) in enumerate(zip(model.leaves, self._names, strict=True)):
            for part in ("origin", "mean", "variance", "scale", "far") if not source.axes else ():
                axes[f"inputs.{index}.normaliser.{part}"] = {0: input_labels(source, name)}
        features = {}
        for name, pick in ("encoder", model.policy_inputs), ("value_encoder", list):
            if (encoder := getattr(model, name)) is not None:
                layout = encoder_layout(encoder, pick(model.leaves), pick(self._names))
                features[name] = layout.features
                axes |= {f"{name}.{x}": {1: labels} for x, labels in layout.columns.items()}
                for module, source in layout.modules.items():
                    modules[f"{name}.{module}."] = f"{name}.{module.partition('.')[0]}[{source}]."
                for part, weight in encoder.gate.named_parameters() if encoder.gate else ():
                    axes[f"{name}.gate.{part}"][0] = layout.features[: len(weight)]
        policy = features["encoder"]
        recalled = numbered("memory", model.memory.outputs if model.memory else 0)
        axes["policy_head.weight"] = {0: self.rows, 1: policy + recalled}
        axes["policy_head.bias"] = {0: self.rows}
        axes["value_head.linear.weight"] = {1: features.get("value_encoder", policy) + recalled}
        axes |= {
            f"memory.{name}": {1: policy + self._feedback} for name in _input_weights(settings)
        }
        parts = {}
        for name, tensor in model.state_dict().items():
            start = max(filter(name.startswith, modules), key=len, default="")
            parts[modules.get(start, "") + name.removeprefix(start)] = _Part(
                tensor, axes.get(name, {})
            )
        return parts

    def _input_modules(self) -> dict[str, str]:
        modules = {}
        for index, (source, name) in enumerate(zip(self._model.leaves, self._names, strict=True)):
            modules[f"inputs.{index}."] = f"{name} {fixed_shape(source, name)}."
            if isinstance(source, EntityInput) and (feature := source.leaf.feature):
                for i, (leaf, path) in enumerate(
                    zip(feature.leaves, feature.paths(f"{name}[:]"), strict=True)
                ):
                    modules[f"inputs.{index}.features.{i}."] = f"{path} {leaf.shape}."
        return modules


def mute_last_action(model: Model) -> None:
    """Give the memory zeros for it, and weights of 0, which then get no gradient."""
    model.feedback.muted, first = True, model.encoder.features
    for name in _input_weights(model.settings):
        last = first + model.feedback.size - model.feedback.rewards
        model.state_dict()[f"memory.{name}"][:, first:last] = 0


def _input_weights(settings: Settings) -> list[str]:
    """The memory's weights that have a column for each of its inputs."""
    with torch.device("meta"):
        narrow, wide = build_memory(settings, 8), build_memory(settings, 16)
    if narrow is None or wide is None:
        return []
    pairs = zip(narrow.state_dict().items(), wide.state_dict().values(), strict=False)
    return [name for (name, a), b in pairs if (a.shape[1:], b.shape[1:]) == ((8,), (16,))]


def _outline(encoder: Any) -> tuple[int, dict[str, torch.Size]]:
    shapes = {name: x.shape for name, x in encoder.module.state_dict().items()}
    return encoder.module_features, shapes


def _has_norm(model: Model) -> bool:
    return any(
        isinstance(module, torch.nn.LayerNorm) and name.startswith("value_encoder.mlp.")
        for name, module in model.named_modules()
    )


def _names(space: Space, other: Space, root: str) -> list[str]:
    """The leaves' paths. A lone leaf takes that of its only equal in the other space's tree."""
    equal = [
        path
        for path, leaf in zip(other.paths(root), other.leaves, strict=True)
        if leaf.holding(1) == space.holding(1)
    ]
    return equal if len(equal) == 1 else space.paths(root)


def _option_labels(leaf: Space, name: str) -> Iterator[Label]:
    counts = (2,) * leaf.size if leaf.kind == "multibinary" else leaf.counts
    for choice, count in enumerate(counts):
        first = int(leaf.low[choice] or 0) if leaf.low else 0
        yield from (Label(name, (choice, first + option)) for option in range(count))


def _number_labels(leaf: Space, name: str) -> Labels:
    """A number with other bounds means something else, and so counts as new."""
    bounds = zip(leaf.low, leaf.high, strict=True) if leaf.kind == "box" else ()
    return [Label(name, (leaf.shape, index, *pair)) for index, pair in enumerate(bounds)]


def _fits(old: _Part, new: _Part) -> bool:
    sides = enumerate(zip(old.tensor.shape, new.tensor.shape, strict=False))
    same = all(a == b or axis in new.axes for axis, (a, b) in sides)
    return same and old.tensor.ndim == new.tensor.ndim


def _copy(old: _Part, new: _Part) -> None:
    """What the old part lacks becomes 0, except in a vector, which keeps its first values."""
    tensor = old.tensor
    for axis, labels in new.axes.items():
        places = {label: place for place, label in enumerate(old.axes[axis])}
        lacking = tensor.new_zeros(*tensor.shape[:axis], 1, *tensor.shape[axis + 1 :])
        index = torch.tensor([places.get(label, len(places)) for label in labels], dtype=torch.long)
        tensor = torch.cat([tensor, lacking], axis).index_select(axis, index)
        if tensor.ndim == 1:
            tensor = torch.where(index < len(places), tensor, new.tensor)
    new.tensor.copy_(tensor)


def _start_new_options(model: Model, outputs: Labels, known: set[Label]) -> None:
    head = model.policy_head
    for rows in head.rows:
        if old := [row for row in rows if outputs[row] in known]:
            new = [row for row in rows if outputs[row] not in known]
            head.weight[new] = head.weight[old].mean(0)
            head.bias[new] = head.bias[old].mean() - _NEW_OPTION_GAP


def _changes(before: Labels, now: Labels, sentence: str) -> list[str]:
    """The sentence about the leaves that have labels `now` which they lacked `before`, if any."""
    known = set(before)
    kept = {label.name for label in now if label in known}
    names = dict.fromkeys(label.name for label in now if label not in known)
    listed = ", ".join("a part of " * (name in kept) + _SPOKEN.get(name, name) for name in names)
    return [sentence.format(listed)] if names else []
