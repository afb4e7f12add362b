"""The frozen earlier versions that a policy plays against in self-play."""

import logging
from collections.abc import Callable
from pathlib import Path

from ..config.resolved import Settings
from ..policy.checkpoint import Checkpoint, DamagedError
from ..policy.restoring import restore_models
from ..policy.weights import weights_layout
from ..protocol.wire.messages import MOST_SNAPSHOTS, RANDOM_PLAYER
from .progress import Progress
from .scores.contest import most_redundant

_LEAST_BATCHES, _GROWTH = 8, 0.1  # between snapshots: this many batches, or this share of the run
log = logging.getLogger("pronk")


class League:
    def __init__(
        self,
        run: Path,
        settings: Settings,
        progress: Progress,
        snapshot: Callable[[], Checkpoint],
        share: Callable[[dict[int, bytes]], None],
    ) -> None:
        """`share` gets the weights of all snapshots, by version, whenever they change."""
        assert progress.rating
        self._folder, self._progress, self._ratings = (
            run / "snapshots",
            progress,
            progress.rating.opponents,
        )
        self._settings, self._snapshot, self._share = settings, snapshot, share
        self._folder.mkdir(exist_ok=True)
        self._blocks: dict[int, bytes] = {}
        self._paths: dict[int, Path] = {}
        for path in self._folder.glob("step-*.safetensors"):
            try:
                stored = Checkpoint.load(path)
            except DamagedError as error:
                log.warning("%s Self-play goes on without it.", error)
                continue
            if (then := Progress.stored(stored.progress)).version > progress.version:
                # The snapshot is newer than the checkpoint that the run resumed from.
                path.unlink()
            elif then.rating:
                self._keep(then.version, then.rating.value, stored, path)
        for lost in self._ratings.keys() - self._blocks.keys() - {RANDOM_PLAYER}:
            del self._ratings[lost]
        share(dict(self._blocks))

    def poll(self) -> None:
        """Take a snapshot if one is due."""
        progress, newest = self._progress, max(self._blocks, default=0)
        assert progress.rating
        due = newest + max(_LEAST_BATCHES, _GROWTH * newest)
        if progress.version < due or not progress.rating.proven:
            return
        policy, path = self._snapshot(), self._folder / f"step-{progress.steps}.safetensors"
        policy.save(path)
        self._keep(progress.version, progress.rating.value, policy, path)
        while len(self._blocks) > MOST_SNAPSHOTS:
            version = most_redundant(sorted(self._blocks))
            self._paths.pop(version).unlink(missing_ok=True)
            del self._blocks[version], self._ratings[version]
        self._share(dict(self._blocks))

    def _keep(self, version: int, rating: float, policy: Checkpoint, path: Path) -> None:
        block = weights_layout(self._settings, restore_models(policy)).pack()
        self._blocks[version], self._paths[version] = block.numpy().tobytes(), path
        self._ratings[version] = rating
