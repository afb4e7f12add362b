"""An environment and a wrapper that need a secret."""

import gymnasium as gym
from awkward_envs import Plain

SECRET = "correct-horse-battery"


class Guarded(Plain):
    """It prints its key, as careless code does, and refuses a wrong one by quoting it."""

    def __init__(self, api_key=None, fee=0.0, split="train"):
        print("Logging in with", api_key, flush=True)
        if api_key != SECRET:
            raise PermissionError(f"{api_key} is not the key")
        self.fee = fee

    def step(self, action):
        *outcome, info = super().step(action)
        return *outcome, info | {"fee": self.fee}

    def set_fee(self, fee):
        self.fee = fee


class Logged(gym.Wrapper):
    def __init__(self, env, url):
        super().__init__(env)
        assert url == f"db://me:{SECRET}@box/runs"
