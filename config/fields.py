"""Every setting in one table. Flags, files and Python all go through it."""

import re
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

from .algorithms.ppo import PpoFields
from .algorithms.sac import SacFields
from .groups.agents import AgentFields
from .groups.environment import EnvironmentFields
from .groups.learning import LearningFields
from .groups.machines import MachineFields
from .groups.network import NetworkFields
from .groups.run import RunFields
from .info_keys import InfoKeys, limits_in
from .setting import FROM_PRESET, PARTS, SOCKET


# A dataclass lists the fields of its last base first.
@dataclass(frozen=True, kw_only=True)
class Fields(
    SacFields,
    PpoFields,
    LearningFields,
    NetworkFields,
    AgentFields,
    EnvironmentFields,
    MachineFields,
    RunFields,
):
    """What the asked-for `Config` and the resolved `Settings` have in common.

    `--help` shows each field's short text, and docs/api/settings.md adds the docstring below it.
    """

    @property
    def tasks(self) -> tuple[str, ...]:
        return (self.env,) if isinstance(self.env, str) else self.env

    @property
    def env_name(self) -> str:
        return ", ".join(self.tasks)

    @cached_property
    def limits(self) -> dict[str, float]:
        return limits_in(self.limit)

    @cached_property
    def info(self) -> InfoKeys:
        return InfoKeys(self.log_info, tuple(self.limits), self.durations)

    @property
    def own_parts(self) -> dict[str, str]:
        """Those of the PARTS that name a user's code."""
        names = ((part, getattr(self, part)) for part in PARTS)
        return {part: name for part, name in names if isinstance(name, str) and ":" in name}

    @property
    def policy_parts(self) -> dict[str, str]:
        """Those of them that are needed to act."""
        return {k: x for k, x in self.own_parts.items() if k not in ("algo", "extra_loss")}

    @property
    def code_names(self) -> list[str]:
        """The settings that may name code."""
        teacher = None if str(self.imitate).startswith("minari:") else self.imitate
        scripts = (
            x for x in (teacher, self.opponent) if re.fullmatch(r"[\w.<>]+:[\w.<>#]+", str(x))
        )
        names = (
            *self.tasks,
            *self.wrappers,
            *self.train_wrappers,
            *self.own_parts.values(),
            *scripts,
            self.goal_reward,
        )
        named = (name for name in names if isinstance(name, str) and not name.startswith(SOCKET))
        return [name.partition("(")[0].strip() for name in named]

    @property
    def user_modules(self) -> set[str]:
        """The modules that these settings would have a process import."""
        return {name.partition(":")[0] for name in self.code_names if ":" in name}

    @property
    def dials_in(self) -> bool:
        """Whether the environment is simulators that connect to a socket."""
        return self.env_name.startswith(SOCKET)

    @property
    def has_remote_pools(self) -> bool:
        return bool(self.listen or self.hosts or self.cluster)


SETTINGS = {setting.name: setting for setting in fields(Fields)}
DURATIONS = tuple(name for name in SETTINGS if name.endswith("seconds"))
TABLES = ("env_kwargs", "eval_env_kwargs")
WRAPPERS = ("wrappers", "train_wrappers")
ARGUMENTS = (*TABLES, *WRAPPERS)
"""The settings that hold arguments for the user's code, and so may hold secrets."""


def given(config: Fields) -> dict[str, Any]:
    """The settings that are not left to the preset."""
    values = ((name, getattr(config, name)) for name in SETTINGS)
    return {name: value for name, value in values if value is not FROM_PRESET}
