"""Play CartPole with an exported policy. This needs neither pronk nor torch.

pronk export RUN --onnx policy.onnx
python use_exported_policy.py policy.onnx
"""

import sys

import gymnasium as gym
import onnxruntime

session = onnxruntime.InferenceSession(sys.argv[1])
env = gym.make("CartPole-v1")
observation, _ = env.reset(seed=0)
total, over = 0.0, False
while not over:
    (actions,) = session.run(["action"], {"observation": observation[None]})
    observation, reward, terminated, truncated, _ = env.step(actions[0])
    total, over = total + reward, terminated or truncated
print(f"Return: {total}")
