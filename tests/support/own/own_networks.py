"""Networks as users write them."""

import math

import torch
from gymnasium import spaces
from torch import nn


class Flat(nn.Module):
    def __init__(self, observation_space):
        super().__init__()
        self.layer = nn.Linear(spaces.flatdim(observation_space), 32)

    def forward(self, observation):
        leaves = torch.utils._pytree.tree_leaves(observation)
        return self.layer(torch.cat([x.reshape(x.shape[0], -1) for x in leaves], 1)).tanh()


def with_batch_norm(observation_space):
    width = math.prod(observation_space.shape)
    return nn.Sequential(nn.Flatten(), nn.Linear(width, 16), nn.BatchNorm1d(16), nn.Dropout())


def without_a_batch_axis():
    return nn.Flatten(0)


class Recurrent(nn.Module):
    """Reads the observation's numbers as a sequence."""

    def __init__(self):
        super().__init__()
        self.gru = nn.GRU(1, 8, num_layers=2, dropout=0.5, batch_first=True)

    def forward(self, observation):
        return self.gru(observation.flatten(1)[..., None])[0][:, -1]


class Raw(nn.Module):
    """Its features are the image's brightest value and the vector's."""

    raw_pixels = True

    def forward(self, x):
        return torch.stack([x[key].flatten(1).amax(1) for key in ("image", "vector")], 1)


class Joined(nn.Module):
    """For any observation: one layer on all of its parts."""

    def __init__(self, space):
        super().__init__()
        self.layer = nn.Linear(spaces.flatdim(space), 8)

    def forward(self, x):
        parts = x.values() if isinstance(x, dict) else [x]
        return self.layer(torch.cat([part.flatten(1) for part in parts], 1)).tanh()
