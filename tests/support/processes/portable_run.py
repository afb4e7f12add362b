"""The life of a run off Linux, for the stand-in of other systems and for Wine alike."""

import contextlib
from pathlib import Path

import psutil
from pronk.learner.checkpoints import checkpoint_paths
from running import Command, latest, marked_processes, summary, wait_for

TRAIN = (
    "train simulator_envs:WithSimulator --steps 1B --actors 1 --envs 2 "
    "--checkpoint-seconds 0.01 --run-dir run"
)


def running(word):
    """The test's processes that have this word in their command."""
    found = []
    for process in marked_processes():
        with contextlib.suppress(psutil.Error):
            found += [process] * any(word in part for part in process.cmdline())
    return found


def train_kill_and_resume(program, while_it_trains=lambda: None):
    """`program` is the command that stands for `pronk`."""
    run = Command(TRAIN, program=program)
    run.until(lambda: (latest().get("mean_return") or 0) > 7, "twice a random return", 280)
    while_it_trains()
    (refused := Command("resume run", program=program)).finish(2)
    wait_for(lambda: "in use by a run" in refused.output, "the reason", 30)

    (actor,), simulators = running("pool.spawned"), running("time.sleep")
    assert simulators
    actor.kill()
    run.until_it_says(r"Actor \d+ (was killed|exited)")
    wait_for(lambda: not set(simulators) & set(running("time.sleep")), "its simulators to end", 30)
    run.until(lambda: latest()["actor_restarts"] and running("time.sleep"), "a new actor", 280)
    run.until_it_trains()

    run.kill()
    wait_for(lambda: not running("python"), "every process to end", 30)
    saved = int(checkpoint_paths(Path("run"))[0].stem.removeprefix("step-"))
    said = Command(f"resume run --steps {saved + 2048}", program=program).finish()
    assert "Resuming at" in said and summary()["steps"] >= saved + 2048
    wait_for(lambda: not running("python"), "every process to end", 30)
