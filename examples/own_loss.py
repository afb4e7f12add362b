"""Train on a changed task, with a penalty that keeps the policy near a saved one.

Run it from this folder: python own_loss.py
"""

import gymnasium as gym
import torch
from pronk.launch import train
from pronk.policy import load_policy


class StayNear:
    """The cross-entropy from a saved policy, which differs from the KL only by a constant."""

    def __init__(self, run, weight):
        self.saved, self.weight = load_policy(run), weight

    def __call__(self, minibatch):
        actions = self.saved.act_batch(minibatch.observations.cpu().numpy())
        actions = torch.from_numpy(actions).to(minibatch.actions.device)
        return -self.weight * minibatch.distribution.log_prob(actions).mean()


if __name__ == "__main__":
    balancing = train("CartPole-v1", stop_at_return=300)["run_dir"]
    # Now every step costs 1, so only the penalty keeps the pole up.
    result = train(
        "CartPole-v1",
        wrappers=[lambda env: gym.wrappers.TransformReward(env, lambda reward: -reward)],
        init_from=balancing,
        extra_loss=StayNear(balancing, weight=3.0),
        steps="30k",
    )
    print(f"Steps for which it still balances: {result['mean_episode_steps']}")
