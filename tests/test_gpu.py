import pytest
import torch
from parts import Rig
from pronk.learner._batch import Rows, Stager
from pronk.learner._device import read_back
from pronk.learner._graph import GraphedUpdate, agree
from running import pronk, summary

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")]
CASES = [
    ("PongNoFrameskip-v4", dict(preset="atari")),
    ("awkward_envs:ThreeRooms", dict(algo="a2c")),
    ("awkward_envs:HybridAction", {}),
    ("PongNoFrameskip-v4", dict(preset="atari-fast")),
]


@pytest.mark.parametrize(
    ("env", "settings"), [*CASES, ("awkward_envs:MaskedMemory", dict(lstm=True))]
)
def test_gpu_and_cpu_updates_agree(env, settings):
    """One minibatch holds the whole batch, so the devices' different draws do not matter."""
    rig = Rig(env, device="cuda", precision="float32", replay=0, **settings)
    on_gpu = rig.trainer()
    rig.device = torch.device("cpu")
    on_cpu, cpu_stager = rig.trainer(), Stager(rig.layout, 4, rig.device)
    before = [p.detach().clone() for p in rig.model.parameters()]
    for version in range(3):
        rows = [Rows(rig.arrays(), version)]
        on_gpu.update(rig.stager.stage(rows, version), version, 0.0).tolist()
        on_cpu.update(cpu_stager.stage(rows, version), version, 0.0)
    assert agree(
        before, *([p.detach().cpu() for p in t.model.parameters()] for t in (on_cpu, on_gpu))
    )


@pytest.mark.parametrize(("env", "settings"), CASES)
def test_the_update_is_a_graph_and_never_synchronises(env, settings):
    rig = Rig(env, device="cuda", **settings)
    trainer = rig.trainer()
    trainer.update(rig.batch(), 0, 0.0).tolist()
    assert isinstance(trainer.optimise, GraphedUpdate) and trainer.optimise.graph is not None
    batch = rig.batch()
    torch.cuda.set_sync_debug_mode("error")
    try:
        statistics = trainer.update(batch, 1, 0.0)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert statistics.isfinite().all()


def test_weights_are_read_back_as_they_were_without_waiting():
    block = torch.full((1 << 22,), 7, dtype=torch.uint8, device="cuda")
    torch.cuda.set_sync_debug_mode("error")
    try:
        finish = read_back(block)
        block.zero_()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert finish() == bytes([7]) * len(block)


def test_a_run_learns_on_the_gpu_and_resumes_on_the_cpu():
    pronk("train awkward_envs:ImageAndVector --steps 30720 --run-dir run")
    assert summary()["device"] == "cuda" and summary()["recent_return"] > 8
    pronk("resume run --device cpu --steps 31744")
    assert summary()["device"] == "cpu" and summary()["recent_return"] > 8
