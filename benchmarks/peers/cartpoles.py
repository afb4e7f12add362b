"""What the torch peers share on the workloads `cheap` and `cheap-wide`: sizes, game and clock.

Their scripts take the workload and the seconds, and print the steps per second last.
"""

import ctypes
import sys
import time

import torch
from gymnasium.envs.classic_control.cartpole import CartPoleVectorEnv

ENVS, MINIBATCH = {"cheap": (64, 256), "cheap-wide": (1024, 4096)}[sys.argv[1]]
UNROLL = 32
GAME = CartPoleVectorEnv(ENVS)

# glibc keeps freed memory, as it does for pronk. These are M_MMAP_MAX and M_TRIM_THRESHOLD.
for option in (-4, 0), (-1, 1 << 30):
    ctypes.CDLL(None).mallopt(*option)
torch.manual_seed(0)


def print_speed(learn_one_batch):
    """Print the better of the speeds with one thread and with all, without the time to compile."""
    speeds = []
    for threads in {1, torch.get_num_threads()}:
        torch.set_num_threads(threads)
        for _ in range(3):
            learn_one_batch()
        start, batches = time.monotonic(), 0
        while (seconds := time.monotonic() - start) < float(sys.argv[2]):
            learn_one_batch()
            batches += 1
        speeds.append(batches * ENVS * UNROLL / seconds)
    print(round(max(speeds)))
