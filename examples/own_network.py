"""Train with a torch module of your own. pronk adds the policy and value heads.

Run it from this folder: python own_network.py
The same from the command line: pronk train CartPole-v1 --network own_network:Residual
"""

from pronk.launch import train
from torch import nn


class Residual(nn.Module):
    def __init__(self, observation_space):
        super().__init__()
        self.embed = nn.Linear(observation_space.shape[0], 64)
        self.block = nn.Sequential(nn.LayerNorm(64), nn.Linear(64, 64), nn.ReLU())

    def forward(self, observations):  # normalised floats [N, 4]
        x = self.embed(observations)
        return x + self.block(x)  # features [N, 64]


if __name__ == "__main__":
    summary = train("CartPole-v1", network="own_network:Residual", stop_at_return=150)
    print(f"Return: {summary['recent_return']}")
