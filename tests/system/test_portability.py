"""Other systems than the one that the tests run on."""

import errno
import gc
import os
import platform
import resource
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from pronk.system import files as _files
from pronk.system import machine as _machine
from pronk.system.locks import folder_lock


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="another C library")
def test_large_blocks_are_reused_without_page_faults():
    script = (
        "from pronk.system.machine import keep_freed_memory\n"
        "import resource; keep_freed_memory()\n"
        "for _ in range(3):\n"
        "    before = resource.getrusage(0).ru_minflt; b'x' * (100 << 20)\n"
        "print(resource.getrusage(0).ru_minflt - before)"
    )
    assert int(subprocess.check_output([sys.executable, "-c", script])) < 10


@pytest.mark.parametrize("accepts", [True, False])
def test_malloc_gets_only_what_every_glibc_accepts_and_no_trim_threshold_alone(
    accepts, monkeypatch
):
    asked = {}

    class Library:
        def mallopt(self, option, value):
            asked[option] = value
            return accepts

    monkeypatch.setattr(platform, "libc_ver", lambda: ("glibc", "2.28"))
    monkeypatch.setattr(_machine.ctypes, "CDLL", lambda _: Library())
    _machine.keep_freed_memory()
    assert asked == ({-4: 0, -1: 1 << 30} if accepts else {-4: 0})


def test_pausing_the_collector_leaves_it_as_it_was():
    frozen = gc.get_freeze_count()
    with _machine.without_collections():
        assert not gc.isenabled()
    assert gc.isenabled() and gc.get_freeze_count() == frozen


def test_a_limit_on_open_files_that_is_refused_gives_way_to_a_lower_one(monkeypatch):
    limits = [256, resource.RLIM_INFINITY]  # as on macOS

    def set_limit(_, asked):
        if asked[0] > 10_240:
            raise ValueError("current limit exceeds maximum limit")
        limits[:] = asked

    monkeypatch.setattr(resource, "getrlimit", lambda _: limits)
    monkeypatch.setattr(resource, "setrlimit", set_limit)
    assert _machine.allow_open_files(65_536) == 10_240


def test_without_affinity_a_process_still_knows_its_share_of_the_cores(monkeypatch):
    for owner, name in (os, "sched_getaffinity"), (os, "sched_setaffinity"):
        monkeypatch.delattr(owner, name)
    monkeypatch.delattr(psutil.Process, "cpu_affinity")
    monkeypatch.setenv("PRONK_CORES", "")
    assert _machine.visible_cores() == os.cpu_count()
    _machine.keep_to_cores([3, 4, 5])
    assert _machine.own_cores() == [3, 4, 5]


def test_on_windows_a_file_that_a_reader_holds_is_replaced_once_it_lets_go(monkeypatch):
    refusals, replace = [PermissionError(13, "Access is denied")] * 3, os.replace

    def held(source, target):
        if refusals:
            raise refusals.pop()
        replace(source, target)

    monkeypatch.setattr(_files, "WINDOWS", True)
    monkeypatch.setattr(os, "replace", held)
    _files.write_atomically(Path("file"), b"new")
    assert Path("file").read_bytes() == b"new" and not refusals


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no flock")
def test_a_folder_is_locked_through_a_file_that_is_open_for_writing(monkeypatch, tmp_path):
    import fcntl

    def as_on_nfs(descriptor, how, flock=fcntl.flock):
        if fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY:
            raise OSError(errno.EBADF, "Bad file descriptor")
        flock(descriptor, how)

    monkeypatch.setattr(fcntl, "flock", as_on_nfs)
    with folder_lock(tmp_path) as first, folder_lock(tmp_path) as second:
        assert (first, second) == (True, False)
    with folder_lock(tmp_path) as again:
        assert again
