"""The inputs and the readers that a `Structure` calls for."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ...config.resolved import Settings
from ...config.setting import BUILT_IN_NETWORKS
from ...protocol.spaces.spaces import Spaces
from ...protocol.spaces.structure import Structure, grid_axes, structure_of
from .entities import EntityInput
from .grids import GridReader
from .inputs import IdInput, LeafInput, SharedInput
from .reader import Reader
from .tables import TableReader
from .words import IdReader, TextReader


def structure_for(settings: Settings, spaces: Spaces) -> Structure:
    if settings.network not in BUILT_IN_NETWORKS:
        return Structure([], {}, [], [])
    return structure_of(spaces, settings.choose_from, wanted=settings.network == "structured")


def leaf_inputs(settings: Settings, spaces: Spaces, structure: Structure) -> list[LeafInput]:
    """One for each of `Spaces.leaves`."""
    normalise, inputs = settings.normalise_observations, []
    images = settings.network in BUILT_IN_NETWORKS and settings.network != "mlp"
    for place, leaf in enumerate(spaces.leaves):
        if leaf.feature:
            inputs.append(EntityInput(leaf, normalise=normalise))
        elif place in structure.ids + structure.texts:
            inputs.append(IdInput(leaf))
        elif any(place in table.columns for table in structure.tables):
            inputs.append(SharedInput(leaf, (0,), normalise=normalise))
        elif place in structure.grids:
            inputs.append(SharedInput(leaf, grid_axes(leaf) or (), normalise=normalise))
        else:
            as_image = images and place < len(spaces.observation.leaves)
            inputs.append(LeafInput(leaf, normalise=normalise, as_image=as_image))
    return inputs


class Readers(nn.Module):
    """Texts and ids are read first. With the plain vectors, they are the context of the others."""

    def __init__(
        self,
        structure: Structure,
        inputs: dict[int, LeafInput],
        counts: Sequence[int],
        *,
        attention: bool,
    ) -> None:
        """`inputs` are the encoder's, by their places in `Spaces.leaves`. `counts` are the action's
        numbers of options, and are empty for a critic, which needs no keys."""
        super().__init__()
        at: dict[int, int] = {place: index for index, place in enumerate(inputs)}
        words: list[Reader] = [TextReader(at[i]) for i in structure.texts if i in at]
        words += [IdReader(at[i], inputs[i].leaf) for i in structure.ids if i in at]
        self.word_features = sum(x.features for x in words)
        claimed = {i for x in structure.tables for i in x.columns + x.edges + x.pointers + x.masks}
        claimed |= {*structure.grids, *structure.ids, *structure.texts}
        plain = [i for i, x in inputs.items() if not (i in claimed or x.axes or x.leaf.feature)]
        self.plain = [at[i] for i in plain]
        context = self.word_features + sum(inputs[i].width for i in plain)
        others: list[Reader] = []
        for table in structure.tables:
            if any(i in at for i in table.columns):
                seen = [i for i in table.columns + table.edges + table.pointers if i in at]
                sources = [at[i] for i in seen], [inputs[i] for i in seen]
                others.append(reader := TableReader(*sources, context, attention=attention))
                if table.choices and counts:
                    reader.add_keys(table.choices, sure=table.sure)
            arrays = (i for i in table.columns if i in at and not inputs[i].leaf.feature)
            claimed -= set() if table.sure else {*arrays, *table.pointers}
        for place, choices in structure.grids.items():
            if isinstance(grid := inputs.get(place), SharedInput):
                others.append(reader := GridReader(at[place], grid, context))
                if choices and counts:
                    reader.add_keys(choices)
        self.taken = {at[i] for i in claimed if i in at}
        """The inputs that the encoder's MLP must leave to the readers."""
        self.each: Any = nn.ModuleList(words + others)
        self.words, self.features = len(words), sum(x.features for x in self.each)
        self._slots = [max(counts[i] for i in x.choices) if x.choices else 0 for x in self.each]

    def forward(self, inputs: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        """Each reader's features, and the flat keys of those that have any."""
        features, keys, context = [], [], None
        for index, (reader, slots) in enumerate(zip(self.each, self._slots, strict=True)):
            if index == self.words and (known := features + [inputs[i] for i in self.plain]):
                context = torch.cat(known, 1)
            own, found = reader([inputs[i] for i in reader.sources], context)
            features.append(own)
            if found is not None:  # An option without a thing gets a key of zeros.
                width = slots * found.shape[2]  # torch 2.9 cannot export a flattened slice.
                keys.append(nn.functional.pad(found.flatten(1), (0, width))[:, :width])
        return features, keys
