"""A pool on each node of a running Ray cluster, following nodes as they come and go."""

import contextlib
import dataclasses
import logging
import os
import sys
import time
from collections import defaultdict
from typing import Any

from ...actors.pool.pool import PoolOptions
from ...protocol.wire.addresses import Address
from ...system.child import ChildProcess, Restarts, module_command
from ...system.errors import ConfigError
from ...system.imports import PICKLED
from ...system.signals import handlers_kept
from .pools import REMOTE_STABLE_SECONDS

_POLL_SECONDS = 2.0
log = logging.getLogger("pronk")


def _serve(options: PoolOptions, path: list[str], directory: str, pickled: dict[str, bytes]) -> str:
    """The Ray task. The pool's channel closes when this worker dies, which ends the pool."""
    sys.path += path
    PICKLED.update(pickled)
    with contextlib.suppress(OSError):
        os.chdir(directory)
    pool = ChildProcess(module_command("actors.pool.launched"), options)
    with contextlib.closing(pool):
        while pool.poll(1) is None:
            pass
        return pool.output()


class RayPools:
    def __init__(self, options: PoolOptions, *, own_address: bool, skip_own_node: bool) -> None:
        """With `own_address`, pools dial this node as Ray knows it. Its name may not resolve."""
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
        if own_address and isinstance(options.target, Address):
            target = Address(self._ray.util.get_node_ip_address(), options.target.port)
            options = dataclasses.replace(options, target=target)
        self._options = options
        self._skipped = ray.get_runtime_context().get_node_id() if skip_own_node else None
        self._task = self._ray.remote(num_cpus=0, max_retries=0)(_serve)
        self._running: dict[str, tuple[Any, float]] = {}  # each node's task, and when it began
        self._restarts = defaultdict[str, Restarts](lambda: Restarts(REMOTE_STABLE_SECONDS))
        self._next_poll = 0.0

    def poll(self) -> None:
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        if (now := time.monotonic()) < self._next_poll:
            return
        self._next_poll = now + _POLL_SECONDS
        for node, (task, started) in list(self._running.items()):
            if self._ray.wait([task], timeout=0)[0]:
                del self._running[node]
                try:
                    said = self._ray.get(task).strip()
                except self._ray.exceptions.RayError as error:
                    said = type(error).__name__
                follows = self._restarts[node].ended(started)
                log.warning("The pool on Ray node %s ended. %s %s", node[:8], said, follows)
        for node in self._usable_nodes():
            if node not in self._running and self._restarts[node].due:
                placed = self._task.options(
                    scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=False)
                )
                self._running[node] = (
                    placed.remote(self._options, sys.path, os.getcwd(), PICKLED),
                    now,
                )

    def hopeless(self, *, has_worked: bool) -> bool:
        """A cluster with no node yet may still grow one."""
        nodes = self._usable_nodes()
        return bool(nodes) and all(self._restarts[node].exhausted for node in nodes)

    def _usable_nodes(self) -> list[str]:
        alive = (x for x in self._ray.nodes() if x["Alive"] and x["Resources"].get("CPU"))
        return [x["NodeID"] for x in alive if x["NodeID"] != self._skipped]

    def close(self) -> None:
        for task, _ in self._running.values():
            self._ray.cancel(task, force=True)
        if self._connected_here:
            self._ray.shutdown()
