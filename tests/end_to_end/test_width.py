"""The sizes follow a run's width, from its start and while it trains."""

import signal

import pytest
from pronk.config.resolving import resolve, widened
from pronk.config.settings import Config
from pronk.protocol.wire.keys import read_or_create_key
from running import Command, latest, summary


def sizes(settings):
    return settings.unroll_steps, settings.batch_steps, settings.minibatch_steps


@pytest.mark.parametrize(
    ("preset", "asked", "wanted"),
    [
        ("discrete", {}, (128, 2048, 256)),
        ("discrete", dict(envs=100), (16, 2048, 256)),
        ("discrete", dict(envs=2048), (8, 16_384, 724)),
        ("discrete", dict(envs=256, steps="1M"), (16, 4096, 362)),
        ("discrete", dict(envs=256, steps="600k"), (8, 2048, 256)),
        ("discrete", dict(envs=256, seconds=60), (16, 4096, 362)),
        ("discrete", dict(envs=256, batch_steps=2048), (8, 2048, 256)),
        ("discrete", dict(envs=1024, steps="100M"), (8, 8192, 512)),
        ("atari", dict(envs=256), (16, 4096, 512)),
        ("discrete", dict(envs=64, lstm=True), (128, 8192, 512)),
        ("discrete", dict(envs=64, algo="sac"), (32, 2048, 128)),
        ("discrete", dict(envs=64, unroll_steps=10, minibatch_steps=50), (10, 640, 50)),
        ("discrete", dict(envs=64, batch_steps=1024), (16, 1024, 256)),
    ],
)
def test_unrolls_shorten_before_the_batch_grows_and_typed_sizes_stay(preset, asked, wanted):
    assert sizes(resolve(Config(**asked), preset)) == wanted


def test_a_run_under_way_widens_by_the_same_rule_unless_it_may_not():
    started = resolve(Config(steps="100M"), "discrete")
    assert sizes(widened(started, 1000)) == sizes(resolve(Config(envs=1000), "discrete"))
    for asked in dict(envs=16), dict(batch_steps=2048), dict(deterministic=True):
        assert sizes(widened(resolve(Config(**asked), "discrete"), 1000)) == sizes(started)


def test_a_pool_that_joins_widens_the_run_and_narrows_it_when_it_leaves():
    read_or_create_key("key")
    env = "awkward_envs:SlowButAlive --env-kwargs step_seconds=0.005"
    run = Command(
        f"train {env} --steps 10M --actors 4 --listen 127.0.0.1:0 --key-file key --run-dir run"
    )
    run.until_it_trains()
    pool = Command(f"actors {run.address()} --key-file key --actors 16 --allow awkward_envs")
    run.until_it_says(r"widens to \d+ environments. A batch is now 32 unrolls of 64 steps")
    run.until_it_trains()
    assert latest()["actors"] >= 16
    pool.stop(signal.SIGTERM)
    run.until_it_says("narrows to 4 environments. A batch is now 16 unrolls of 128 steps")
    run.until_it_trains()
    run.stop(signal.SIGTERM)
    assert not (summary()["bad_messages"] or summary()["actor_restarts"])
