"""What this process may use of its machine."""

import contextlib
import ctypes
import functools
import gc
import itertools
import os
import platform
import tempfile
from collections.abc import Iterator
from pathlib import Path

import psutil

from .platforms import LINUX

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4
_CGROUPS = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")
_CORES = "PRONK_CORES"
_MOST_FILES_ON_MACOS = 10_240


@functools.cache
def cpu_features() -> frozenset[str]:
    """The words of /proc/cpuinfo, among which are flags such as avx512_vnni."""
    with contextlib.suppress(OSError):
        return frozenset(Path("/proc/cpuinfo").read_text().split())
    return frozenset()


def own_cores() -> list[int]:
    """The numbers of the cores that this process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    if share := os.environ.get(_CORES):
        return [int(core) for core in share.split(",")]
    with contextlib.suppress(AttributeError, psutil.Error):  # macOS has no affinity.
        return psutil.Process().cpu_affinity() or [0]
    return list(range(os.cpu_count() or 1))


def keep_to_cores(cores: list[int]) -> None:
    """For this process and its children. On macOS they only size their work for that many."""
    if hasattr(os, "sched_setaffinity"):
        return os.sched_setaffinity(0, cores)
    os.environ[_CORES] = ",".join(map(str, cores))
    with contextlib.suppress(AttributeError, psutil.Error):
        psutil.Process().cpu_affinity(cores)


def visible_cores() -> int:
    return len(own_cores())


def cpu_quota(root: Path = _CGROUPS, membership: Path = _MEMBERSHIP) -> float | None:
    """The tightest CPU quota of this process's control groups, in cores."""
    quotas = []
    for folder in _control_groups("cpu", root, membership):
        for names in ["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]:
            with contextlib.suppress(OSError, ValueError):  # "max" means no quota
                quota, period = " ".join((folder / name).read_text() for name in names).split()
                quotas.append(int(quota) / int(period))
    return min((quota for quota in quotas if quota > 0), default=None)


def usable_cores() -> float:
    return min(float(visible_cores()), cpu_quota() or float("inf"))


def free_memory() -> int:
    """Bytes that can still be taken, within the machine and any control group's limit."""
    free = [psutil.virtual_memory().available]
    for folder in _control_groups("memory", _CGROUPS, _MEMBERSHIP):
        for limit, used in ("memory.max", "anon"), ("memory.limit_in_bytes", "total_rss"):
            with contextlib.suppress(OSError, ValueError, KeyError):
                stats = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                free.append(int((folder / limit).read_text()) - int(stats[used]))
    return max(0, min(free))


def queued_seconds() -> float:
    """How long this process's threads have waited for a core; 0 where the system does not say."""
    total = 0
    with contextlib.suppress(OSError):
        for thread in os.listdir("/proc/self/task"):
            with open(f"/proc/self/task/{thread}/schedstat") as file:
                total += int(file.read().split()[1])
    return total / 1e9


def own_queued_seconds() -> float:
    """How long the calling thread has waited for a core, or 0 where the system does not say."""
    with contextlib.suppress(OSError), open("/proc/thread-self/schedstat") as file:
        return int(file.read().split()[1]) / 1e9
    return 0.0


def own_memory() -> int:
    """The bytes that this process shares with no other, or all of its own where that is unknown."""
    try:
        return psutil.Process().memory_full_info().uss
    except (psutil.Error, OSError):
        return psutil.Process().memory_info().rss


def allow_open_files(wanted: int) -> int:
    """Raise this process's limit on open files and sockets toward `wanted`, and return it."""
    try:
        import resource
    except ImportError:  # Windows has no such limit on sockets.
        return wanted
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    ceiling = wanted if hard == resource.RLIM_INFINITY else hard
    for limit in wanted, min(wanted, _MOST_FILES_ON_MACOS):  # macOS may refuse its own hard limit.
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(ceiling, limit)), hard))
            break
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]


def private_folder(needed_bytes: int = 0) -> Path:
    """A new folder for sockets and weights: in memory if there is room, and with a short path."""
    for parent in ("/dev/shm", tempfile.gettempdir(), "/tmp") if LINUX else ():
        with contextlib.suppress(OSError):
            if len(parent) < 60 and psutil.disk_usage(parent).free > needed_bytes:
                return Path(tempfile.mkdtemp(prefix="pronk-", dir=parent))
    return Path(tempfile.mkdtemp(prefix="pronk-"))


def _control_groups(controller: str, root: Path, membership: Path) -> Iterator[Path]:
    try:
        lines = membership.read_text().splitlines()
    except OSError:
        return
    for line in lines:
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            group = Path(path.lstrip("/"))
            # A mount of several controllers has their names in either order, or only one.
            mounts = map(",".join, itertools.permutations(controllers.split(",")))
            for mount in {*mounts, controllers and controller}:
                yield from (root / mount / part for part in (group, *group.parents))


def keep_freed_memory() -> None:
    """Have glibc reuse large blocks. By default it faults each big tensor in afresh, slowly."""
    if LINUX and platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        # Raising M_MMAP_THRESHOLD would not do: glibc 2.34 and older refuse more than 32 MiB.
        # And a trim threshold alone would fix that one at 128 KiB, which is worse than nothing.
        if mallopt(_M_MMAP_MAX, 0):
            mallopt(_M_TRIM_THRESHOLD, 1 << 30)


@contextlib.contextmanager
def without_collections() -> Iterator[None]:
    """For importing torch, a sixth of whose time goes to searching its new objects for garbage."""
    was_enabled, ours_alone = gc.isenabled(), not gc.get_freeze_count()
    gc.disable()
    try:
        yield
    finally:
        if ours_alone:  # These two calls make every object old, so that none is searched soon.
            gc.freeze()
            gc.unfreeze()
        if was_enabled:
            gc.enable()
