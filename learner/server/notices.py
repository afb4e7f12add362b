"""Warnings that would otherwise repeat without end."""

import logging
import time

_PAUSE_SECONDS = 30.0
_MOST_REMEMBERED = 200
log = logging.getLogger("pronk")


class Notices:
    def __init__(self) -> None:
        self._seen: set[str] = set()
        self._quiet_until: dict[str, float] = {}

    def is_new(self, text: str) -> bool:
        new = text not in self._seen and len(self._seen) < _MOST_REMEMBERED
        if new:
            self._seen.add(text)
        return new

    def once(self, text: str) -> None:
        if self.is_new(text):
            log.info("%s", text)

    def now_and_then(self, topic: str, text: str) -> None:
        if time.monotonic() >= self._quiet_until.get(topic, 0.0):
            self._quiet_until[topic] = time.monotonic() + _PAUSE_SECONDS
            log.warning("%s", text)
