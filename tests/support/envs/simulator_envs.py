"""An environment with a process of its own, in a way that works on every system."""

import subprocess
import sys

from awkward_envs import Plain


class WithSimulator(Plain):
    """Its process leaves the actor's group, and lives for ten minutes unless it is killed."""

    def __init__(self):
        command = [sys.executable, "-S", "-c", "import time; time.sleep(600)", "simulator"]
        self.simulator = subprocess.Popen(command, start_new_session=True)
