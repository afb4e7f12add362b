import ctypes
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from parts import Rig
from pronk.launch.playing import export
from pronk.policy.checkpoint import load_checkpoint

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="it needs a C compiler")
slow = pytest.mark.slow


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        ("Pendulum-v1", dict(activation="elu")),
        ("awkward_envs:MaskedMemory", dict(lstm=True)),
        pytest.param("CartPole-v1", dict(memory="gru", activation="silu"), marks=slow),
        pytest.param("CartPole-v1", dict(memory="transformer"), marks=slow),
        pytest.param("awkward_envs:ImageAndVector", {}, marks=slow),
        pytest.param("awkward_envs:HybridAction", {}, marks=slow),
        pytest.param("Taxi-v4", {}, marks=slow),
    ],
)
def test_the_c_function_gives_what_the_verified_model_gives(env, settings, monkeypatch):
    verified, verify = [], export.verify
    monkeypatch.setattr(export, "verify", lambda *x: (verified.extend(x), verify(*x)))
    Rig(env, rows=1, **settings).with_opinions().checkpoint().save(Path("policy.safetensors"))
    export.write_model(load_checkpoint("policy.safetensors"), Path("policy.c"), as_c=True)
    subprocess.run(["cc", "-shared", "-fPIC", "-o", "policy.so", "policy.c", "-lm"], check=True)
    function, (session, _, samples) = ctypes.CDLL(str(Path("policy.so").resolve())).policy, verified
    state = {}
    for step in range(20):
        feed = {name: x[step : step + 1].copy() for name, x in samples.items()} | state
        expected = session.run(None, feed)
        found = [np.zeros_like(x) for x in expected]
        function(*(ctypes.c_void_p(x.ctypes.data) for x in [*feed.values(), *found]))
        for pair in zip(found, expected, strict=True):
            np.testing.assert_allclose(*pair, 1e-3, 1e-4)
        state = {"state": expected[-1]} if "state" in feed else {}
