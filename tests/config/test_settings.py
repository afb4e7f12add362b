import datetime
import json
import math
import pickle
import random
from pathlib import Path

import msgspec
import pytest
from pronk.config.fields import SETTINGS, given
from pronk.config.files import read_settings, settings_text
from pronk.config.parsing import parse_setting
from pronk.config.presets import PRESETS
from pronk.config.resolving import resolve, widened
from pronk.config.storing import storable
from pronk.launch import Config, ConfigError
from pronk.launch.api import _asked
from pronk.launch.cli.flags import Parser, chosen_settings
from pronk.protocol.wire.addresses import Address
from pronk.system.machine import cpu_quota

CLEAN = 'steps = 2000000\nmax_lag = 3\nlstm = true\nalgo = "a2c"\n'


def from_file(data):
    Path("settings.toml").write_bytes(data if isinstance(data, bytes) else data.encode())
    return read_settings("settings.toml")


def from_flags(text):
    parser = Parser()
    parser.settings(SETTINGS, config_file=True)
    return chosen_settings(parser.parse(text.split()))


@pytest.mark.parametrize(
    "text", ["1e6", "1_000_000", "1M", "1m", "1000k", "0.001B", " 1000000 ", 1e6]
)
def test_numbers_as_people_type_them(text):
    assert Config(steps=text).steps == 1_000_000


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        (dict(gama=0.9), "'gama'. Did you mean 'gamma'"),
        (dict(n_steps=8), "Did you mean 'unroll_steps'"),
        (dict(steps=1.5), "whole number"),
        (dict(steps="1,000"), "whole number"),
        (dict(steps=True), "whole number"),
        (dict(gamma=1.5), "1 or less"),
        (dict(gamma=float("nan")), "a number"),
        (dict(algo="dqn"), "choices are ppo, a2c"),
        (dict(actors=0), "add listen"),
        (dict(batch_steps=100), "multiple of unroll_steps"),
        (dict(batch_steps=128, minibatch_steps=256), "more than batch_steps"),
        (dict(batch_steps=128, envs_per_actor=50), "only 32 environments"),
        (dict(batch_steps=512, envs_per_actor=3, max_lag=0), "must divide"),
        (dict(env=["a", "b", "a"]), "a is named twice"),
        (dict(env=["a", "b"], envs_per_actor=3), "multiple of 2"),
        (dict(self_play=True, deterministic=True), "Set only one"),
        (dict(extra_loss="penalty"), "module:callable"),
        (dict(zebra=1), r"'zebra'. pronk train --help"),
        (dict(network="nature"), "nature-cnn"),
        (dict(env_kwargs={"a": object()}), "plain values"),
        (dict(batch_steps="64B"), "100,000,000 or less"),
        (dict(hidden="1M,1M"), "100,000 or less"),
        (dict(steps="1e30"), "or less"),
        (dict(learning_rate="1e300"), "or less"),
    ],
)
def test_a_bad_setting_is_named_with_its_fix(settings, said):
    with pytest.raises(ConfigError, match=said):
        resolve(Config(**settings), "discrete")


@pytest.mark.parametrize("algo", ["ppo", "a2c"])
@pytest.mark.parametrize("preset", PRESETS)
def test_every_preset_is_complete_and_survives_a_file(preset, algo):
    config = resolve(Config(algo=algo, env_kwargs={"a": None, "b": [1, "x"]}), preset)
    assert given(config).keys() == SETTINGS.keys()
    assert Config(**from_file(settings_text(given(config)))) == Config(**given(config))


def test_a_presets_epochs_give_way_to_a2c_only():
    configs = [resolve(Config(**x), "atari-fast") for x in ({}, {"lstm": True}, {"algo": "a2c"})]
    assert [config.epochs for config in configs] == [2, 2, 1]


@pytest.mark.parametrize(
    ("asked", "penalty"),
    [
        (dict(max_lag=2), False),
        (dict(max_lag=3), True),
        (dict(max_lag=3, replay=1), False),
        (dict(max_lag=3, algo="a2c"), False),
        (dict(max_lag=8, lag_penalty="off"), False),
    ],
)
def test_the_lag_penalty_shows_in_the_resolved_settings(asked, penalty):
    assert resolve(Config(**asked), "discrete").lag_penalty is penalty


def test_precedence_is_preset_then_file_then_flags():
    from_file("gamma = 0.5\nepochs = 7\nlstm = true")
    flags = from_flags("--config settings.toml --epochs=2 --no-lstm --stop_at_return -1e2")
    config = resolve(pickle.loads(pickle.dumps(Config(**flags))), "atari")
    assert (config.unroll_steps, config.gamma, config.epochs) == (128, 0.5, 2)
    assert (config.lstm, config.stop_at_return) == (False, -100)


@pytest.mark.parametrize(
    "data",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("max_lag", "max-lag"),
        CLEAN.replace("2000000", "2M  # two million").replace("true", "True").replace('"', ""),
        CLEAN.replace("2000000", "2e6").replace("algo", "[learning]\nalgo"),
    ],
)
def test_a_file_as_people_save_it_means_the_same(data):
    assert from_file(data) == from_file(CLEAN)


@pytest.mark.parametrize(
    ("data", "said"),
    [
        ("gamma = 0,99", "gamma is '0,99'"),
        ("steps: 5", "line 1"),
        ("seed = 1\nseed = 2", "line 2"),
        ("max_lag = 1\nmax-lag = 2", "twice"),
        ("format = 2", "Upgrade"),
        (b"# caf\xe9", "UTF-8"),
        ("[env_kwargs]\nrate = 0,5", "line 2"),
    ],
)
def test_a_wrong_file_names_the_cause(data, said):
    with pytest.raises(ConfigError, match=said):
        from_file(data)


def test_any_text_is_a_value_or_a_clear_refusal():
    rng = random.Random(0)
    pieces = [*"019.,-_e=[]{}()\"'kM #\n\\é", "none", "auto", "true", "inf", "a=", "1e999"]
    accepted = 0
    for _ in range(4000):
        name, text = rng.choice(list(SETTINGS)), "".join(rng.choices(pieces, k=rng.randint(0, 5)))
        try:
            value = parse_setting(name, text)
            assert from_file(settings_text({name: value})) == {name: value}
            accepted += 1
            from_file(f"{name} = {text}")
        except ConfigError as error:
            assert name in str(error) or "settings.toml" in str(error)
    assert accepted > 500


@pytest.mark.parametrize(
    ("text", "host"), [("box:7", "box"), ("[::1]:7", "::1"), ("tcp://127.0.0.1:7", "127.0.0.1")]
)
def test_addresses(text, host):
    assert Address.parse(text) == Address(host, 7) == Address.parse(str(Address(host, 7)))


@pytest.mark.parametrize(
    ("membership", "files", "cores"),
    [
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "150000 100000"}, 1.5),
        ("0::/", {"cpu.max": "max 100000"}, None),
        ("3:cpu:/x", {"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000"}, 0.5),
        (
            "3:cpu,cpuacct:/",
            {"cpuacct,cpu/cpu.cfs_quota_us": "2", "cpuacct,cpu/cpu.cfs_period_us": "1"},
            2,
        ),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, None),
    ],
)
def test_cpu_quotas_of_both_cgroup_versions(tmp_path, membership, files, cores):
    for name, text in (files | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert cpu_quota(tmp_path, tmp_path / "membership") == cores


def test_non_breaking_spaces_around_the_equals_sign():
    assert from_file(CLEAN.replace(" ", "\xa0")) == from_file(CLEAN)


def test_env_kwargs_keep_their_types_in_a_file_a_checkpoint_and_on_the_wire():
    rng = random.Random(0)

    def value(depth):
        if not depth or rng.random() < 0.3:
            return rng.choice([None, True, 1, 1.0, -math.inf, 2**70, "1", "inf, 'nan'", b"x", {3}])
        items = [value(depth - 1) for _ in range(rng.randrange(3))]
        return rng.choice(
            [items, tuple(items), dict(zip([rng.choice([0, "0"]), (1, 2)], items, strict=False))]
        )

    for _ in range(300):
        asked = {"env_kwargs": {"a": value(3)}}
        plain = storable(given(Config(**asked)))
        copies = from_file(settings_text(asked)), json.loads(json.dumps(plain))
        for table in *copies, msgspec.msgpack.decode(msgspec.msgpack.encode(plain)):
            assert repr(Config(**table).env_kwargs) == repr(asked["env_kwargs"])


@pytest.mark.parametrize("asked", [{}, {"algo": "sac"}, {"memory": "lstm"}])
def test_the_widest_run_still_makes_many_updates(asked):
    widest = widened(resolve(Config(steps=100_000, **asked), "continuous"), 1024)
    assert widest.steps / widest.batch_steps >= 16


def test_any_number_of_atari_environments_can_work_while_the_learner_trains():
    for envs in range(8, 1025):
        settings = resolve(Config(envs=envs), "atari")
        assert settings.envs == envs <= settings.max_lag * settings.batch_unrolls
        assert settings.unroll_steps >= 8 and settings.max_lag == 1
        assert settings.batch_steps <= max(1024, min(32 * envs, 8192), 16 * envs)


@pytest.mark.parametrize(
    "asked",
    [
        dict(steps=None),
        dict(batch_steps=1088),
        dict(envs=96, batch_steps=2048),
        dict(envs=3),
        dict(envs=24, unroll_steps=128, batch_steps=1024),
    ],
)
def test_settings_that_suited_the_first_atari_preset_still_resolve(asked):
    settings = resolve(Config(**asked), "atari")
    assert {name: getattr(settings, name) for name in asked} == asked


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("90", 90),
        ("1e3", 1000),
        ("90s", 90),
        ("2m", 120),
        ("2 min", 120),
        ("2H", 7200),
        ("1h30m", 5400),
        ("1h 30m", 5400),
        ("1.5d", 129_600),
        (datetime.timedelta(hours=1), 3600),
    ],
)
def test_every_duration_takes_units(text, seconds):
    assert {parse_setting(name, text) for name in SETTINGS if "seconds" in name} == {seconds}


@pytest.mark.parametrize("text", ["2M", "1k", "1b", "1h30", "2 weeks", "1:30", "-2m", "1,5h"])
def test_a_count_or_a_guess_is_no_duration(text):
    with pytest.raises(ConfigError, match=r"checkpoint_seconds is .* 90s, 30m, 2h"):
        from_file(f"checkpoint_seconds = {text}")


@pytest.mark.parametrize("name", ["env_kwargs", "eval_env_kwargs"])
def test_arguments_are_merged_by_key(name):
    from_file(f"[{name}]\nfee = 0.1\nsize = 2")
    merged = {"fee": 0.1, "size": 3}
    assert from_flags(f"--config settings.toml --{name} size=3") == {name: merged}
    with _asked(Config(**read_settings("settings.toml")), None, {name: "size=3"}) as config:
        assert getattr(config, name) == merged


@pytest.mark.parametrize(
    ("asked", "sizes"),
    [
        (dict(envs=32), (32, 64, 2048, 1)),
        (dict(envs=48), (48, 32, 2048, 1)),
        (dict(envs=48, unroll_steps=64, batch_steps=1024), (48, 64, 1024, 2)),
        (dict(batch_steps=192), (16, 8, 192, 1)),
        (dict(steps=30_000), (16, 64, 1024, 1)),
        (dict(batch_steps=4096), (16, 128, 4096, 1)),
    ],
)
def test_the_recipes_unrolls_and_lag_give_way_to_the_sizes_that_were_set(asked, sizes):
    found = resolve(Config(**asked), "discrete")
    assert (found.envs, found.unroll_steps, found.batch_steps, found.max_lag) == sizes


@pytest.mark.parametrize(
    ("name", "typed", "readings"),
    [
        ("hidden", "1,024", "1024, or '1, 24'"),
        ("hidden", "256,2,048", "2048, or '2, 48'"),
        ("hidden", "1,500", "1500, or '1, 500'"),
        ("steps", "100.000", "100000 or 100"),
        ("envs", "1.024", "1024 or 1.024"),
        ("env_kwargs", "a=1,flag=no", "flag=False, or flag='no'"),
        ("env_kwargs", "limit=NULL", "limit=None, or limit='NULL'"),
        ("env_kwargs", "coins=[BTC,ETH]", "text, or a collection"),
    ],
)
def test_a_form_with_two_readings_is_refused_with_both(name, typed, readings):
    with pytest.raises(ConfigError, match=readings):
        Config(**{name: typed})


def test_forms_with_one_reading_are_taken():
    config = Config(hidden="256,256, 8", steps="1.500M", env_kwargs="a=FALSE,b='off',c=[true,1]")
    assert (config.hidden, config.steps) == ((256, 256, 8), 1_500_000)
    assert config.env_kwargs == {"a": False, "b": "off", "c": [True, 1]}
    Path("run.toml").write_text("gamma = 1.000\nsteps = 100.000\n")
    with pytest.raises(ConfigError, match="100000 or 100"):
        read_settings("run.toml")
