"""A memory of running averages, each of which forgets at a rate that it learns.

In this folder:  pronk train own_environment:Market --memory own_memory:Averages --steps 200k
"""

import torch
from pronk.policy import Memory
from torch import nn


class Averages(Memory):
    def __init__(self, inputs, settings):
        super().__init__(inputs, settings)
        self.state_size = self.outputs  # which is --lstm-size, unless you set another
        self.read = nn.Linear(inputs, self.outputs)
        self.rates = nn.Parameter(torch.linspace(-4, 1, self.outputs))

    def step(self, x, state):
        state = torch.lerp(state, self.read(x), self.rates.sigmoid())
        return state.tanh(), state
