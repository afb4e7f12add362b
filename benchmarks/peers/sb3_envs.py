"""The tasks of the breadth suite as single environments, for Stable-Baselines3 and SBX."""

import pkgutil

import gymnasium as gym


class OneOfAPool(gym.Env):
    def __init__(self, name, seed):
        import envpool

        self.pool = envpool.make_gymnasium(name, num_envs=1, num_threads=1, seed=seed)
        self.observation_space = self.pool.single_observation_space
        self.action_space = self.pool.single_action_space
        if "action_mask" in getattr(self.observation_space, "spaces", ()):
            self.action_masks = lambda: self.seen["action_mask"]

    def reset(self, *, seed=None, options=None):
        self.seen = self.first(self.pool.reset()[0])
        return self.seen, {}

    def step(self, action):
        *results, _ = self.pool.step(action[None])
        self.seen, *outcome = map(self.first, results)
        return self.seen, *outcome, {}

    def first(self, batch):
        return {k: x[0] for k, x in batch.items()} if isinstance(batch, dict) else batch[0]


def make(name, seed):
    """Small images are flattened, because its CNN needs sides of 36 or more."""
    if name.startswith("envpool/"):
        env = OneOfAPool(name.removeprefix("envpool/"), seed)
    else:
        env = pkgutil.resolve_name(name)() if ":" in name else gym.make(name)
    return gym.wrappers.FlattenObservation(env)
