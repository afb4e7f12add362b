"""PPO compiled whole by JAX: rejax on gymnax's CartPole. The time to compile is left out.

Usage: python rejax_run.py cheap|cheap-wide SECONDS. The last line printed is the steps per second.
"""

import sys
import time

import jax
from rejax import PPO

ENVS, MINIBATCH = {"cheap": (64, 256), "cheap-wide": (1024, 4096)}[sys.argv[1]]
UNROLL, STEPS = 32, 2**21

ppo = PPO.create(
    env="CartPole-v1",
    agent_kwargs={"hidden_layer_sizes": (64, 64), "activation": "relu"},
    num_envs=ENVS,
    num_steps=UNROLL,
    num_minibatches=ENVS * UNROLL // MINIBATCH,
    num_epochs=1,
    total_timesteps=STEPS,
    eval_freq=STEPS,
    skip_initial_evaluation=True,
).replace(eval_callback=lambda *_: ())
key = jax.random.PRNGKey(0)
train = jax.jit(ppo.train).lower(key).compile()
start, steps = time.monotonic(), 0
while time.monotonic() < start + float(sys.argv[2]):
    jax.block_until_ready(train(key))
    steps += STEPS
print(round(steps / (time.monotonic() - start)))
