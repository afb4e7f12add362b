"""Simulators that dial in, in threads of the test's own process."""

import contextlib
import json
import random
import socket
import threading

from running import wait_for

GREETING = {
    "observation_space": {"type": "Box", "shape": [1], "low": 0, "high": 2},
    "action_space": {"type": "Discrete", "n": 3},
}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


class Caller:
    def __init__(self, port, greeting=GREETING):
        self.socket = wait_for(lambda: self._connected(port), "pronk to listen")
        self._lines = self.socket.makefile("rb")
        self.episodes, self.total, self.illegal = 0, 0.0, 0
        if greeting is not None:
            self.send(greeting)

    @staticmethod
    def _connected(port):
        with contextlib.suppress(ConnectionError):
            return socket.create_connection(("127.0.0.1", port), 200)

    def send(self, message):
        self.socket.sendall(
            message if type(message) is bytes else f"{json.dumps(message)}\n".encode()
        )

    def read(self):
        with contextlib.suppress(OSError):
            return json.loads(self._lines.readline() or "null")

    def hang_up(self):
        with contextlib.suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)

    def play(self, episodes=None, masked=False):
        """Name the number shown, five times. Best 5. Return the line that ended the play."""
        shown = steps = 0
        with contextlib.suppress(OSError):
            while (line := self.read()) and "error" not in line:
                answer = {}
                if "reset" in line:
                    assert steps % 5 == 0
                else:
                    steps, self.illegal = (
                        steps + 1,
                        self.illegal + (line["action"] == (shown + 1) % 3),
                    )
                    answer = {"reward": line["action"] == shown, "terminated": steps % 5 == 0}
                    self.total, self.episodes = self.total + answer["reward"], steps // 5
                shown = random.randrange(3)
                answer |= (
                    {"action_mask": [x != (shown + 1) % 3 for x in range(3)]} if masked else {}
                )
                self.send(answer | {"observation": [shown]})
                if self.episodes == episodes:
                    return self.hang_up()
            return line

    def playing(self, **options):
        threading.Thread(target=self.play, kwargs=options, daemon=True).start()
        return self
