"""Names for what each column of an encoder's layers reads, which outlast a change of spaces."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from .encoders import BuiltInEncoder, UserEncoder
from .entities import EntityEncoder, EntityInput
from .inputs import IdInput, LeafInput, SharedInput
from .readers import Readers
from .tables import TableReader


class Label(NamedTuple):
    name: str
    """Of a leaf, or of a part of the network."""
    detail: Hashable


Labels = list[Label]


class EncoderLayout(NamedTuple):
    modules: dict[str, str]
    """The name of the input that each numbered module reads, such as `cnns.0`."""
    columns: dict[str, Labels]
    """For each weight that reads the inputs, a label for each of its columns."""
    features: Labels


def numbered(name: str, count: int) -> Labels:
    return [Label(name, index) for index in range(count)]


def fixed_shape(source: LeafInput, name: str) -> tuple[int, ...]:
    """A leaf of another shape counts as another leaf, but a mask grows with the action."""
    grows = name.startswith("observation.action_mask") and len(source.leaf.shape) == 1
    return () if grows or source.leaf.feature else source.leaf.shape


def input_labels(source: LeafInput, name: str) -> Labels:
    """An option of a discrete input goes by its value, so that it may gain others."""
    if isinstance(source, EntityInput) and source.leaf.feature:
        parts = zip(source.parts, source.leaf.feature.paths(f"{name}[:]"), strict=True)
        return [label for part, path in parts for label in input_labels(part, path)]
    if not source.leaf.counts or isinstance(source, IdInput | SharedInput):
        return [Label(name, (fixed_shape(source, name), index)) for index in range(source.width)]
    options = zip(source.element.tolist(), source.choice.tolist(), strict=True)
    return [Label(name, (source.leaf.shape, *option)) for option in options]


def encoder_layout(
    encoder: BuiltInEncoder | UserEncoder, inputs: Sequence[LeafInput], names: Sequence[str]
) -> EncoderLayout:
    """`inputs` are those that the encoder was built for, and `names` has one for each."""
    columns: dict[str, Labels] = {}
    if encoder.gate is not None:
        columns = dict.fromkeys(("gate.gains", "gate.shifts"), input_labels(inputs[-1], names[-1]))
    if isinstance(encoder, UserEncoder):
        features = numbered("module", encoder.module_features)
        if encoder.beside is not None:
            own = len(encoder.shapes)
            beside = encoder_layout(encoder.beside, inputs[own:], names[own:])
            columns |= {f"beside.{name}": labels for name, labels in beside.columns.items()}
            features += beside.features
        return EncoderLayout({}, columns, features)
    modules, features = {}, []
    for number, (i, count) in enumerate(zip(encoder.images, encoder.image_features, strict=True)):
        modules[f"cnns.{number}"] = image = f"{names[i]} {inputs[i].leaf.shape}"
        features += numbered(image, count)
    flat = [label for i in encoder.flat for label in input_labels(inputs[i], names[i])]
    pooled = []
    for number, i in enumerate(encoder.sequences):
        modules[f"sets.{number}"] = names[i]
        columns[f"sets.{number}.first.weight"] = input_labels(inputs[i], names[i])
        columns[f"sets.{number}.context.weight"] = flat
        pooled += numbered(names[i], EntityEncoder.features)
    if encoder.readers:
        read = _reader_layout(encoder.readers, inputs, names)
        modules, columns = modules | read.modules, columns | read.columns
        pooled += read.features
    columns["mlp.0.weight"] = flat + pooled
    features += numbered("mlp", encoder.features - len(features))
    return EncoderLayout(modules, columns, features)


def _reader_layout(
    readers: Readers, inputs: Sequence[LeafInput], names: Sequence[str]
) -> EncoderLayout:
    modules, columns, features = {}, {}, []
    for number, reader in enumerate(readers.each):
        first: int = reader.sources[0]
        module = f"readers.each.{number}"
        modules[module] = name = f"{names[first]} {fixed_shape(inputs[first], names[first])}"
        features += numbered(name, reader.features)
        plain = [label for i in readers.plain for label in input_labels(inputs[i], names[i])]
        columns[f"{module}.context.weight"] = features[: readers.word_features] + plain
        if isinstance(reader, TableReader):  # Each column gives one row's labels, or a flag.
            own = (i for i in reader.sources if inputs[i].leaf.reads != "edges")
            columns[f"{module}.first.weight"] = [
                label
                for i in own
                for label in input_labels(inputs[i], names[i])[: getattr(inputs[i], "numbers", 1)]
            ]
    return EncoderLayout(modules, columns, features)
