"""A pool on each node of a Slurm job."""

import os
import subprocess

from ...system.errors import ConfigError, RunError
from .pools import POOL_COMMAND

_SRUN = [
    "srun",
    "--overlap",
    "--nodes=1",
    "--ntasks=1",
    "--whole",
    "--cpu-bind=none",
    "--unbuffered",
]


def check_slurm() -> None:
    if not os.environ.get("SLURM_JOB_NODELIST"):
        raise ConfigError("cluster is slurm, but this is no Slurm job. Use sbatch or salloc.")


def slurm_commands(*, skip_own_node: bool) -> dict[str, list[str]]:
    command = ["scontrol", "show", "hostnames", os.environ["SLURM_JOB_NODELIST"]]
    try:
        nodes = subprocess.check_output(command, text=True, timeout=60).split()
    except (OSError, subprocess.SubprocessError) as error:
        raise RunError(f"Cannot list the job's nodes: {error}") from None
    skipped = os.environ.get("SLURMD_NODENAME") if skip_own_node else None
    return {
        node: [*_SRUN, f"--nodelist={node}", *POOL_COMMAND] for node in nodes if node != skipped
    }
