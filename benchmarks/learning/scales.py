"""Two tasks whose rewards differ a millionfold: each one's own steps to 90% of its best return,
trained alone and trained together."""

import tempfile

from pronk.launch import train
from pronk.launch.run import session

from benchmarks.harness import machine

BEST = {"user_envs:SmallRewards": 1e-2, "user_envs:LargeRewards": 1e4}


def steps_to_solve(tasks, seed):
    solved = {}

    def note(metrics):
        for task, figures in metrics.get("tasks", {tasks[0]: metrics}).items():
            if (figures["recent_return"] or 0) >= 0.9 * BEST[task]:
                solved.setdefault(task, figures["steps"])
        return len(solved) == len(tasks)

    with tempfile.TemporaryDirectory() as folder:
        train(tasks, seed=seed, callback=note, run_dir=folder, quiet=True)
    return solved


session._REPORT_SECONDS = 0  # The callback is to see every batch.
print(machine())
for seed in range(3):
    together = steps_to_solve(list(BEST), seed)
    for task in BEST:
        alone = steps_to_solve([task], seed).get(task)
        print(
            f"seed {seed}, {task}: {alone} steps alone, {together.get(task)} together", flush=True
        )
