"""A pool on each node of a running Ray cluster, following nodes as they come and go."""

import logging
import sys
import time
from typing import Any

from ..protocol._errors import ConfigError
from ._launchers import POOL_COMMAND
from ._signals import handlers_kept

_POLL_SECONDS = 2.0
log = logging.getLogger("pronk")


def _serve(arguments: list[str], orders: bytes) -> str:
    """The Ray task. The pool's input closes when this worker dies, which ends the pool."""
    import subprocess

    pipes: dict[str, Any] = dict(stdin=subprocess.PIPE, stderr=subprocess.PIPE)
    with subprocess.Popen([sys.executable, *arguments], **pipes) as pool:
        assert pool.stdin and pool.stderr
        pool.stdin.write(orders)
        pool.stdin.flush()
        return pool.stderr.read()[-2000:].decode(errors="replace")


class RayPools:
    def __init__(self, orders: bytes, *, skip_own_node: bool) -> None:
        try:
            import ray
        except ImportError:
            raise ConfigError("cluster is ray, but Ray is missing. Run: pip install ray") from None
        self._ray: Any = ray
        self._connected_here = not ray.is_initialized()
        try:
            if self._connected_here:
                with handlers_kept():  # Ray installs its own, which would exit without saving.
                    ray.init(address="auto", logging_level=logging.ERROR, log_to_driver=False)
        except ConnectionError:
            raise ConfigError(
                "cluster is ray, but no Ray cluster is running here. "
                "Start one with ray start --head, or set RAY_ADDRESS."
            ) from None
        except ray.exceptions.RayError as error:  # pyright: ignore[reportAttributeAccessIssue]
            raise ConfigError(f"cluster is ray, but Ray refused to connect: {error}") from None
        self._orders = orders
        self._skipped = ray.get_runtime_context().get_node_id() if skip_own_node else None
        self._task = self._ray.remote(num_cpus=0, max_retries=0)(_serve)
        self._running: dict[str, Any] = {}
        self._retry_at: dict[str, float] = {}
        self._next_poll = 0.0

    def poll(self) -> None:
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        if (now := time.monotonic()) < self._next_poll:
            return
        self._next_poll = now + _POLL_SECONDS
        for node, task in list(self._running.items()):
            if self._ray.wait([task], timeout=0)[0]:
                del self._running[node]
                self._retry_at[node] = now + 10
                try:
                    said = self._ray.get(task).strip()
                except self._ray.exceptions.RayError as error:
                    said = type(error).__name__
                log.warning("The pool on Ray node %s ended. %s", node[:8], said)
        for entry in self._ray.nodes():
            node = entry["NodeID"]
            free = node not in self._running and now >= self._retry_at.get(node, 0.0)
            if free and entry["Alive"] and entry["Resources"].get("CPU") and node != self._skipped:
                placed = self._task.options(
                    scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=False)
                )
                self._running[node] = placed.remote(POOL_COMMAND[1:], self._orders)

    def close(self) -> None:
        for task in self._running.values():
            self._ray.cancel(task, force=True)
        if self._connected_here:
            self._ray.shutdown()
