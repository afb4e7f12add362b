"""Choosing the device, on a machine whose GPU torch lists but cannot use."""

import contextlib
from types import SimpleNamespace

import pynvml
import pytest
import torch
from parts import Rig
from pronk.launch import Config, ConfigError, train
from pronk.launch.cli.main import run
from pronk.launch.monitoring import gauges as _gauges
from pronk.learner import start
from pronk.learner.device.precision import gpu_settings
from running import latest

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="there is a real GPU")


@pytest.fixture
def listed_gpus(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)


def choose(device):
    rig = Rig("CartPole-v1", device=device)
    with start.learner_device(rig.settings, rig.spaces) as choice:
        return choice


@pytest.fixture
def selectable_gpus(listed_gpus, monkeypatch):
    current = [0]
    monkeypatch.setattr(torch.cuda, "current_device", lambda: current[-1])
    monkeypatch.setattr(
        torch.cuda, "device", lambda d: contextlib.nullcontext(current.append(d.index or 0))
    )


@pytest.mark.parametrize(
    ("error", "said"),
    [
        (RuntimeError("CUDA error: no kernel image is available\nMore."), "no kernels for this"),
        (torch.OutOfMemoryError("CUDA out of memory. Tried to"), "Lower minibatch_steps"),
        (RuntimeError("CUDA-capable device(s) is/are busy or unavailable"), "another process"),
        (RuntimeError("cuDNN error: CUDNN_STATUS_NOT_INITIALIZED"), "NOT_INITIALIZED"),
    ],
)
def test_auto_falls_back_and_cuda_stops_with_the_reason(error, said, selectable_gpus, monkeypatch):
    def fail(*_):
        raise error

    monkeypatch.setattr(start, "_try_update", fail)
    choice = choose("auto")
    assert choice.device.type == "cpu" and said in choice.why_no_gpu
    assert not torch.backends.cudnn.benchmark
    with pytest.raises(ConfigError, match=f"device is cuda:1, but .*{said}"):
        choose("cuda:1")


def test_a_gpu_is_chosen_by_its_number_after_a_real_update(selectable_gpus, monkeypatch):
    real = start._try_update
    monkeypatch.setattr(start, "_try_update", lambda c, s, _: real(c, s, torch.device("cpu")))
    for gpu_seconds, expected in (0.5, "cuda:0"), (2.0, "cpu"):
        seconds = {"cpu": 1.0, "cuda": gpu_seconds}
        monkeypatch.setattr(start, "_update_seconds", lambda c, s, d, by=seconds: by[d.type])
        assert [str(choose(name).device) for name in ("auto", "CUDA:1")] == [expected, "cuda:1"]
    with pytest.raises(ConfigError, match="sees only cuda:0, cuda:1"):
        choose("cuda:2")


def test_only_a_small_network_is_timed_on_both_devices():
    large, small = Rig("CartPole-v1", hidden=(512, 512)), Rig("CartPole-v1")
    assert not start._cpu_is_faster(large.settings, large.spaces, None)
    assert start._update_seconds(small.settings, small.spaces, torch.device("cpu")) > 0


@pytest.mark.parametrize("name", ["gpu", "cuda:", "cuda:-1", "cuda:01", "cpu:0", "cuda:1000"])
def test_other_names_are_refused(name):
    with pytest.raises(ConfigError, match="cuda:N"):
        Config(device=name)


def test_train_and_check_go_on_without_the_gpu(listed_gpus, capsys, caplog):
    assert run(["check", "CartPole-v1"]) == 0 and "uses the CPU, because" in caplog.text
    assert train("CartPole-v1", steps=1024, run_dir="run")["device"] == "cpu"
    assert "uses the CPU, because" in capsys.readouterr().err
    assert not any(key.startswith("gpu") for key in latest())


def test_float32_forbids_tf32_until_the_run_ends():
    parts = torch.backends.cudnn.conv, torch.backends.cudnn.rnn, torch.backends.cuda.matmul
    before = [part.fp32_precision for part in parts]
    with gpu_settings(Rig("CartPole-v1", precision="float32").settings):
        assert [part.fp32_precision for part in parts] == ["ieee"] * 3
    assert [part.fp32_precision for part in parts] == before and torch.backends.cudnn.allow_tf32


def test_the_gauge_finds_a_gpu_or_a_mig_slice_and_shows_only_real_readings(monkeypatch):
    def lookup(table):
        def find(key):
            if key not in table:
                raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
            return table[key]

        return find

    memory = {1: SimpleNamespace(used=10), 2: SimpleNamespace(used=20)}
    monkeypatch.setattr(pynvml, "nvmlInit", lambda: None)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetHandleByUUID", lookup({"GPU-a": 1, "MIG-b": 2}))
    monkeypatch.setattr(pynvml, "nvmlDeviceGetMemoryInfo", lookup(memory))
    monkeypatch.setattr(
        pynvml, "nvmlDeviceGetUtilizationRates", lookup({1: SimpleNamespace(gpu=50)})
    )
    assert [_gauges.Gpu(uuid).readings() for uuid in "abc"] == [
        {"gpu_memory_bytes": 10, "gpu_use": 0.5},
        {"gpu_memory_bytes": 20},
        {},
    ]
