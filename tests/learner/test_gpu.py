"""What only a real GPU can show. benchmarks/speed/gpu.py runs these first."""

import pytest
import torch
from parts import Rig
from pronk.launch import ConfigError
from pronk.learner.device.choice import read_back
from pronk.learner.device.graph import WARM_UP_UPDATES, capture_cuda_graph
from pronk.learner.device.precision import gpu_settings
from pronk.learner.start import learner_device
from running import latest, pronk, summary
from updates import GRAPHED, UNGRAPHED, distance_from_the_cpu, rig_for, share_of_a_batch

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")]


@pytest.mark.parametrize("name", GRAPHED | UNGRAPHED)
def test_gpu_and_cpu_updates_agree(name):
    assert distance_from_the_cpu(name, "cuda") < 0.25


@pytest.mark.parametrize("name", GRAPHED)
def test_the_update_is_a_graph_and_never_synchronises(name):
    rig = rig_for(name)
    with gpu_settings(rig.settings):
        update, trainer = rig.apart("cuda", capture_cuda_graph)
        for version in range(WARM_UP_UPDATES):
            update(rig.unroll(), version).tolist()
        assert trainer.graph.in_use
        torch.backends.cudnn.benchmark = False  # Tuning for a new shape would wait.
        torch.cuda.set_sync_debug_mode("error")
        try:
            statistics = update(rig.unroll(), WARM_UP_UPDATES)
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert statistics.isfinite().all()


@pytest.mark.parametrize("name", ["continuous-replay", "lstm-time-limits"])
def test_a_policys_varying_share_is_graphed_and_never_synchronises(name):
    rig, shares = share_of_a_batch(name, [9, 16, 3] * WARM_UP_UPDATES + [10, 15, 3])
    *warming, first, second, third = shares
    with gpu_settings(rig.settings):
        update, trainer = rig.apart("cuda", capture_cuda_graph)
        for version, data in enumerate(warming):
            update(data, version).tolist()
        assert [graph.in_use for graph in trainer.graph.by_shape.values()] == [True] * 3
        for data in first, second, third:
            torch.cuda.set_sync_debug_mode("error")
            try:
                statistics = update(data, 0)
            finally:
                torch.cuda.set_sync_debug_mode("default")
            assert statistics.isfinite().all()


def test_two_policies_with_memories_learn_in_graphs():
    said = pronk("train games:Crowd --lstm --steps 40960 --run-dir run")
    assert summary()["device"] == "cuda" and "without a CUDA graph" not in said
    assert summary()["recent_return"] > 2.5  # A random policy gets 1.5.


def test_weights_are_read_back_as_they_were_without_waiting():
    block = torch.full((1 << 22,), 7, dtype=torch.uint8, device="cuda")
    torch.cuda.set_sync_debug_mode("error")
    try:
        finish = read_back(block)
        block.zero_()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert finish() == bytes([7]) * len(block)


def test_a_full_gpu_is_passed_over_by_auto_and_refused_by_name():
    auto, named = (Rig("CartPole-v1", hidden="4096,4096", device=d) for d in ("auto", "cuda:0"))
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(1e-5)
    try:
        with learner_device(auto.settings, auto.spaces) as choice:
            assert choice.device.type == "cpu" and "free memory" in choice.why_no_gpu
        with (
            pytest.raises(ConfigError, match="free memory"),
            learner_device(named.settings, named.spaces),
        ):
            pass
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


def test_a_run_learns_on_the_gpu_and_reads_its_gauge():
    said = pronk("train awkward_envs:ImageAndVector --steps 30720 --run-dir run")
    assert summary()["device"] == "cuda" and summary()["recent_return"] > 8
    assert "without a CUDA graph" not in said and latest()["gpu_memory_bytes"] > 0


def test_a_deterministic_run_repeats_on_the_gpu():
    for run in "one", "two":
        pronk(f"train awkward_envs:ImageAndVector --deterministic --steps 4096 --run-dir {run}")
    assert summary("one")["weights_sha256"] == summary("two")["weights_sha256"]
