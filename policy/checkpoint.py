"""The checkpoint file: safetensors, with a JSON record, a format version and a checksum."""

import dataclasses
import json
import logging
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import safetensors
import safetensors.torch
import torch
from torch import Tensor

from ..config.fields import given
from ..config.resolved import Settings
from ..config.resolving import stored_settings
from ..config.storing import storable
from ..config.upgrade import CHECKPOINT_FORMAT as FORMAT
from ..config.upgrade import upgrade_checkpoint
from ..protocol.spaces.spaces import Spaces
from ..system.errors import ConfigError, RunError
from ..system.files import write_atomically
from .weights import tensors_sha256

BEST = "best.safetensors"
_MALFORMED = ValueError, KeyError, TypeError, AttributeError
log = logging.getLogger("pronk")


class DamagedError(ConfigError):
    pass


class _Record(msgspec.Struct):
    settings: dict[str, Any]
    spaces: Spaces
    progress: dict[str, Any]


@dataclass(frozen=True)
class Checkpoint:
    settings: Settings
    spaces: Spaces
    model: dict[str, Tensor]
    trainer: dict[str, Tensor]
    """The optimiser and the learning rate. Empty where only the policy was kept."""
    progress: dict[str, Any]
    playing: tuple[int, ...] = ()
    """The agents that a single policy was chosen for, by their places. This is never stored."""

    def policy(self, index: int) -> "Checkpoint":
        """One of several policies, as if it were the only one."""
        spaces = dataclasses.replace(self.spaces.policies[index], agents=(), other_policies=())
        return Checkpoint(self.settings, spaces, of_policy(self.model, index), {}, self.progress)

    def task(self, index: int) -> "Checkpoint":
        """The policy with one task's value output, as if that were the only task."""
        if len(self.settings.tasks) == 1:
            return self
        model = dict(self.model)
        for name in [name for name in model if name.startswith("value_head.")]:
            model[name] = model[name][index, None] if ".linear." in name else model[name][index]
        settings = dataclasses.replace(self.settings, env=self.settings.tasks[index])
        return Checkpoint(settings, self.spaces, model, {}, self.progress)

    def save(self, path: Path) -> None:
        tensors = {
            f"{part}/{name}": tensor.detach().to("cpu").clone(memory_format=torch.contiguous_format)
            for part, table in (("model", self.model), ("trainer", self.trainer))
            for name, tensor in table.items()
        }
        if name := _not_finite(tensors):
            raise RunError(f"{path.name} is not saved, since {name} is not finite.")
        record = json.dumps(
            {
                "format": FORMAT,
                "settings": storable(given(self.settings)),
                "spaces": msgspec.to_builtins(self.spaces),
                "progress": self.progress,
            }
        )
        metadata = {"pronk": record, "sha256": tensors_sha256(tensors, record)}
        write_atomically(path, safetensors.torch.save(tensors, metadata))

    @staticmethod
    def load(path: Path) -> "Checkpoint":
        try:
            with safetensors.safe_open(path, "pt") as file:
                metadata = file.metadata() or {}
                tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
            if metadata.get("sha256") != tensors_sha256(tensors, metadata.get("pronk", "")):
                raise ValueError("its checksum is wrong")
            plain = msgspec.convert(json.loads(metadata["pronk"]), dict)
            if (version := plain["format"]) not in range(1, FORMAT + 1):
                raise ConfigError(
                    f"{path} has format {version!r:.20}, but this pronk reads {FORMAT}. Upgrade it."
                )
            upgrade_checkpoint(plain, tensors)
            record = msgspec.convert(plain, _Record)
            msgspec.convert(record.progress["steps"], int)
            if name := _not_finite(tensors):
                raise ValueError(f"{name} is not finite")
        except ConfigError:
            raise
        except (OSError, RuntimeError, safetensors.SafetensorError, *_MALFORMED) as error:
            raise DamagedError(f"The checkpoint {path} is damaged ({error}).") from None
        model, trainer = (
            {name.removeprefix(part): x for name, x in tensors.items() if name.startswith(part)}
            for part in ("model/", "trainer/")
        )
        settings = stored_settings(record.settings)
        return Checkpoint(settings, record.spaces, model, trainer, record.progress)


def of_all_policies(tables: Iterable[Mapping[str, Tensor]]) -> dict[str, Tensor]:
    """One table. The first policy's names stay as they are, and the others' get their number."""
    return {
        f"{index}/{name}" if index else name: tensor
        for index, table in enumerate(tables)
        for name, tensor in table.items()
    }


def of_policy(table: Mapping[str, Tensor], index: int) -> dict[str, Tensor]:
    """The inverse of `of_all_policies`."""
    if not index:
        return {name: x for name, x in table.items() if not name.partition("/")[0].isdigit()}
    start = f"{index}/"
    return {name.removeprefix(start): x for name, x in table.items() if name.startswith(start)}


def _not_finite(tensors: dict[str, Tensor]) -> str | None:
    """A user's own network may hold infinities on purpose, as in an attention mask."""
    for name, tensor in tensors.items():
        own = re.match(r"model/(\d+/)?(value_)?encoder\.module\.", name)
        if tensor.isnan().any() if own else not tensor.isfinite().all():
            return name
    return None


def checkpoint_paths(run: Path) -> list[Path]:
    """A run's checkpoints, newest first."""
    found = (
        (int(match[1]), path)
        for path in (run / "checkpoints").glob("step-*")
        if (match := re.fullmatch(r"step-(\d+)\.safetensors", path.name))
    )
    return [path for _, path in sorted(found, reverse=True)]


def load_checkpoint(run: str | Path, *, best: bool = False) -> Checkpoint:
    """The newest sound checkpoint of a run folder, its best policy, or the file named.

    It runs no code. Before building what it names, check that with a `Trust`.
    """
    run = Path(run).expanduser()
    if run.is_file() and run.suffix != ".safetensors":
        try:
            return Checkpoint.load(run)
        except DamagedError:
            raise ConfigError(
                f"{run} is no checkpoint. Name a run folder, or a .safetensors file from one. "
                "Recordings to imitate are named as minari:ID."
            ) from None
    if run.is_file():
        return Checkpoint.load(run)
    if not (run / "checkpoints").is_dir():
        raise ConfigError(f"{run} is not a run folder. Name the one that pronk train printed.")
    if best:
        if not (run / "checkpoints" / BEST).exists():
            raise ConfigError(
                f"{run} has no best policy, as too few episodes ended. Use its latest."
            )
        return Checkpoint.load(run / "checkpoints" / BEST)
    for path in [*checkpoint_paths(run), *(run / "checkpoints").glob(BEST)]:
        try:
            return Checkpoint.load(path)
        except DamagedError as error:
            log.warning("%s Trying the one before.", error)
    raise ConfigError(f"{run} holds no sound checkpoint. Restore one, or start a new run.")
