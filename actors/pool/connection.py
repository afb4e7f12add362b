"""A pool's connection to the learner: dialling, redialling, and saying why it fails."""

import logging
import time
from collections import Counter

from ...protocol.wire.addresses import Address
from ...protocol.wire.keys import Key
from ...protocol.wire.loopback import can_dial
from ...protocol.wire.messages import SILENCE_SECONDS
from ...protocol.wire.sockets import Client
from ...system.errors import ConfigError, RunError

FIRST_WAIT_SECONDS = 50.0
REJOIN_WAIT_SECONDS = 600.0
_REDIAL_SECONDS = 5.0
_HANG_UPS_FOR_WRONG_KEY = 8
log = logging.getLogger("pronk")


class LearnerConnection:
    def __init__(self, target: Address | str, key: Key | None, wait_seconds: float | None) -> None:
        self._target, self._key, self._wait_seconds = target, key, wait_seconds
        self._has_joined = False
        self._dials = 0
        self._events: Counter[str] = Counter()
        self._told = ""
        self._heard = time.monotonic()
        self.client: Client | None = None
        self.dial()

    @property
    def patience(self) -> float:
        """How long to wait for a learner."""
        usual = REJOIN_WAIT_SECONDS if self._has_joined else FIRST_WAIT_SECONDS
        return usual if self._wait_seconds is None else self._wait_seconds

    def dial(self) -> None:
        """Make a new socket. A name is looked up afresh, and its addresses take turns."""
        self.close()
        self._dialled, self._dials = time.monotonic(), self._dials + 1
        self._events.clear()
        self._choices = [self._target] if isinstance(self._target, str) else self._target.resolved()
        if self._choices and self._can_dial():
            self.client = Client(self._choices[(self._dials - 1) % len(self._choices)], self._key)

    def heard(self) -> None:
        self._heard, self._has_joined, self._told = time.monotonic(), True, ""
        self._events.clear()

    def needs_new_dial(self) -> bool:
        """Whether this socket is to be given up. Raises if the learner is to be given up."""
        self._events.update(self.client.link_events() if self.client else ())
        now = time.monotonic()
        silent = now - self._heard
        if not self._has_joined:
            self._check_refusal()
        if silent > self.patience:
            raise RunError(f"Gave up after {self.patience:g} s. {self._diagnosis()}")
        if silent > (SILENCE_SECONDS if self._has_joined else 2) and not self._told:
            self._told = self._diagnosis()
            log.warning("%s Waiting up to %g s (--wait-seconds).", self._told, self.patience)
        if isinstance(self._target, str) and not self.client:
            return self._can_dial()
        if self._events["retried"] and not self._events["connected"] and len(self._choices) > 1:
            return now - self._dialled > 0.5
        limit = SILENCE_SECONDS if self._heard > self._dialled else _REDIAL_SECONDS
        return now - max(self._heard, self._dialled) > limit

    def close(self, linger_seconds: float = 0.0) -> None:
        if self.client:
            self.client.close(linger_seconds)
            self.client = None

    def _can_dial(self) -> bool:
        return not isinstance(self._target, str) or can_dial(self._target)

    def _check_refusal(self) -> None:
        if self._events["denied"] or self._events["hung up"] >= _HANG_UPS_FOR_WRONG_KEY:
            raise ConfigError(
                f"{self._target} refused this pool's key. Copy the learner's key file here and "
                "name it with --key-file. (A tunnel with no learner behind it looks the same.)"
            )
        if self._events["foreign"]:
            raise ConfigError(f"What listens at {self._target} is not pronk. Check the port.")

    def _diagnosis(self) -> str:
        if not self._choices:
            return f"The host name in {self._target} is unknown here. Check it, or use an address."
        if self._has_joined:
            return f"The learner at {self._target} has gone silent."
        if self._events["connected"]:
            return f"{self._target} accepts connections, but no learner answers. Check the port."
        if self._events["retried"]:
            return (
                f"Nothing is listening at {self._target}. "
                "Start the learner with --listen, or check the port."
            )
        return f"{self._target} does not answer. Check the address and any firewall."
