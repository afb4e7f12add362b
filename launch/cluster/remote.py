"""Opening a run to pools on other hosts, and choosing the launcher that places them."""

import dataclasses
import logging
import shlex
from typing import TYPE_CHECKING

from ...actors.pool.pool import PoolOptions
from ...config.fields import Fields
from ...config.resolved import Settings
from ...protocol.wire.addresses import Address
from ...protocol.wire.keys import DEFAULT_KEY_FILE, read_or_create_key
from ...system.imports import require_importable
from .pools import HostPools, Launcher
from .ray import RayPools
from .slurm import check_slurm, slurm_commands
from .ssh import check_ssh, ssh_commands

if TYPE_CHECKING:
    from ...learner.server.server import Server

log = logging.getLogger("pronk")


def check_remote(settings: Fields) -> None:
    """Refuse, before anything starts, a way of placing pools that cannot work here."""
    if settings.has_remote_pools:
        require_importable(settings.code_names, "a remote pool")
    if settings.hosts:
        check_ssh(settings.hosts)
    if settings.cluster == "slurm":
        check_slurm()
    if settings.listen:
        Address.parse(settings.listen)


def open_to_pools(settings: Settings, server: "Server") -> tuple[Settings, Launcher | None]:
    """Listen, and return the settings with the port filled in, so that a resumed run reuses it."""
    key_file = settings.key_file or DEFAULT_KEY_FILE
    key = read_or_create_key(key_file)
    bound = server.listen(Address.parse(settings.listen or "0.0.0.0:0"), key)
    allow = [word for name in sorted(settings.user_modules) for word in ("--allow", name)]
    words = ["pronk", "actors", str(bound.for_others()), *allow]
    words += ["--key-file", key_file] if settings.key_file else []
    log.info("To add a host, copy %s to it and run:\n  %s", key_file, shlex.join(words))
    if settings.listen:
        settings = dataclasses.replace(settings, listen=str(bound))
    options = PoolOptions(target=bound.for_others(), key=key, allow=None)
    alone = settings.actors == 0
    if settings.cluster == "ray":
        return settings, RayPools(
            options, own_address=bound.for_others() != bound, skip_own_node=not alone
        )
    slurm = settings.cluster == "slurm"
    commands = slurm_commands(skip_own_node=not alone) if slurm else ssh_commands(settings.hosts)
    return settings, HostPools(commands, options) if commands else None
