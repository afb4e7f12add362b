"""No secret is stored or shown, and nothing else is taken for one."""

import shutil
import sys
from pathlib import Path

import pytest
from guarded_envs import SECRET
from parts import Rig
from pronk.config.redaction import HIDDEN, redacted
from pronk.config.references import overridden, same_but_for_secrets
from pronk.config.resolving import resolve, stored_settings
from pronk.config.storing import without_secrets
from pronk.config.values import keywords
from pronk.launch import Config, ConfigError, evaluate, resume, train
from pronk.launch.cli.main import run
from pronk.learner.logs import Logs
from pronk.learner.server.welcome import welcome
from pronk.policy import load_policy

STORED = Path(__file__).parents[1] / "stored" / "format-1" / "run"
URL = f"db://me:{SECRET}@box/runs"


def leaks():
    return [x for x in Path().rglob("*") if x.is_file() and SECRET.encode() in x.read_bytes()]


@pytest.mark.parametrize(
    "name",
    [
        "api_key",
        "apiKey",
        "APIKEY",
        "X-Api-Key",
        "token",
        "hf_token",
        "accessToken",
        "password",
        "DB_PASSWORD",
        "db_pass",
        "pwd",
        "secret",
        "client_secret",
        "aws_secret_access_key",
        "credentials",
        "Authorization",
        "auth",
        "private_key",
        "api_key_2",
        "password_prod",
    ],
)
def test_a_secret_is_found_by_its_name_at_any_depth(name):
    def table(x):
        return {name: x, "a": [{"b": {name: [x]}}], "c": [(name, x)], "d": [f"--{name}", x, "y"]}

    hidden = redacted("hunter2", name)
    assert HIDDEN.fullmatch(hidden) and redacted(table("hunter2")) == table(hidden)
    assert redacted(table("env:NAME")) == table("env:NAME")


@pytest.mark.parametrize(
    ("text", "secret"),
    [
        ("postgres://me:{}@box:5432/db?ssl=1", "hunter2"),
        ("postgres://me:{}@box/db", "p@s/s:w#rd"),
        ("redis://:{}@box", "123456"),
        ("https://{}@box/repo.git", "hunter2"),
        ("me:{}@tcp(box:3306)/db", "hunter2"),
        ("https://box/v1?pair=a&api_key={}&n=5", "hunter2"),
        ("https://box/v1?key={}", "hunter2"),
        ("https://box/f?X-Amz-Signature={}&a=b", "0a1b"),
        ("Server=box;Uid=me;Pwd={};Database=db", "hunter2"),
        ("host=box password='{}' user=me", "two words"),
        ('{{"token": "{}", "n": 5}}', "hunter2"),
        ("Authorization: Basic {}", "bWU6cHc="),
        ("simulate --password {} --fast", "hunter2"),
        ("{}", "sk-" + "a1" * 12),
        ("use {} here", "ghp_" + "a1" * 18),
        ("{}", "AKIA" + "A1" * 8),
        ("{}", "eyJ" + "a" * 9 + ".eyJ" + "b" * 9 + ".ccc"),
    ],
)
def test_only_the_secret_piece_of_a_text_is_replaced(text, secret):
    safe = {"source": text.format("<secret>")}
    assert redacted({"source": text.format(secret)}) == safe == redacted(safe)


def test_other_arguments_are_left_alone():
    table = keywords(
        "obs_key=pixels,max_tokens=5,n_keys=3,key=observation,keys=['token','cell'],use_token=True,"
        "api_key=None,token_budget=100000,password_file=/run/pw,pad_token=PAD,tokenizer=bpe,"
        "secret_length=4,author=me,url=http://box:80/a?mail=a@b.org,repo=ssh://git@box/a,"
        "make=auth:build,sort_key=layer_2_output,task=sk-learn-compatible-model,passes=4"
    )
    assert redacted(table) == table
    numbers = {"password": 123456, "broker_key": "a8Xk29Lq0Zp3"}
    assert all(map(HIDDEN.fullmatch, redacted(numbers).values()))


def test_wrappers_keep_the_rest_of_their_text():
    wrappers = ("A(size=(1,2))", f"m:B(n=1, url={URL})")
    safe = ("A(size=(1,2))", "m:B(n=1, url='db://me:<secret>@box/runs')")
    assert without_secrets({"wrappers": wrappers}) == {"wrappers": safe}
    assert same_but_for_secrets("wrappers", safe, (safe[0], "m:B(n=1,url=env:URL)"))
    assert not same_but_for_secrets("wrappers", safe, (safe[0], "m:B(n=2,url=env:URL)"))


def test_an_inner_table_needs_only_its_secret():
    stored = {"env_kwargs": {"db": {"host": "box", "password": "<secret>"}}}
    given = overridden(stored, {"env_kwargs": {"db": {"password": "env:PW"}}})
    assert given == {"env_kwargs": {"db": {"host": "box", "password": "env:PW"}}}


def test_a_pool_gets_real_values_and_reads_its_own_variables(monkeypatch):
    asked = Config(env="any", env_kwargs={"token": SECRET, "a": ["env:A"]}, wrappers="W(b=env:A)")
    spaces = Rig("awkward_envs:Plain").checkpoint().spaces
    theirs = stored_settings(welcome(resolve(asked, "discrete"), spaces, 1).settings)
    with pytest.raises(ConfigError, match="variable A is not set"):
        _ = theirs.environment
    monkeypatch.setenv("A", value := 'it\'s, "odd" (text')
    assert theirs.environment.env_kwargs == {"token": SECRET, "a": [value]}
    assert keywords(theirs.environment.wrappers[0][2:-1]) == {"b": value}


@pytest.mark.parametrize(
    "words",
    [
        "awkward_envs:Plain --env-kwargs token={}",
        "guarded_envs:Guarded --env-kwargs api_key={}",
        "guarded_envs:Guarded --env-kwargs api_key=env:KEY",
        "CartPole-v1 --env-kwargs url=db://me:{}@box",
        "CartPole-v1 --env-kwargs token={},oops",
        "CartPole-v1 --env-kwargs a=1 token={}",
        "CartPole-v1 --wrappers TimeLimit(token={},oops)",
        "--config bad.toml",
    ],
)
def test_an_error_shows_no_secret(words, capsys, monkeypatch, request):
    monkeypatch.setenv("KEY", secret := f"hunter{abs(hash(request.node.name))}")
    Path("bad.toml").write_text(f"[env_kwargs]\npassword = {secret}")
    assert run(["train", *words.format(secret).split()]) in (1, 2)
    assert secret not in capsys.readouterr().err


def test_a_run_stores_no_secret_and_asks_for_each_by_name(monkeypatch):
    wrapper = "guarded_envs:Logged(url={})".format
    config = Config(env="guarded_envs:Guarded", env_kwargs={"fee": 0.5}, log_info="fee")
    arguments = dict(env_kwargs={"api_key": SECRET}, wrappers=[wrapper(URL)])
    first = train(config, steps=8192, run_dir="run", quiet=True, **arguments)
    assert first["episode/fee"] == 0.5 and run(["report", "run"]) == 0
    assert not leaks() and load_policy("run")
    for lacking in lambda: evaluate("run"), lambda: resume("run", steps="1M"):
        with pytest.raises(ConfigError, match=r"--env-kwargs api_key=env:NAME --wrappers .*Logged"):
            lacking()
    assert evaluate("run", episodes=2, **arguments)["info"] == {"fee": 0.5}

    monkeypatch.setenv("KEY", SECRET)
    monkeypatch.setenv("URL", URL)
    variables = dict(env_kwargs={"api_key": "env:KEY"}, wrappers=[wrapper("env:URL")])
    resume("run", steps=first["steps"] + 1024, quiet=True, **variables)
    assert not list(Path("run").glob("checkpoints/best-until*")) and not leaks()
    assert evaluate("run", episodes=2)["info"] == {"fee": 0.5}


def test_weights_and_biases_gets_no_secret_and_a_run_of_its_own(monkeypatch):
    wandb = pytest.importorskip("wandb")
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    Path("callers").mkdir()
    callers = wandb.init(dir="callers", settings=wandb.Settings(console="off", silent=True))
    try:
        monkeypatch.setattr(sys, "argv", ["program.py", SECRET])
        asked = Config(env="any", wandb="project", env_kwargs={"token": SECRET})
        Logs(Path.cwd(), resolve(asked, "discrete"), 0).close()
        callers.log({"still": 1})
        assert "env" not in dict(callers.config)
    finally:
        wandb.teardown()
    assert list(Path("wandb").glob("offline-run-*")) and not leaks()


def test_a_report_hides_what_an_earlier_release_stored():
    config = Path(shutil.copytree(STORED, "run"), "config.toml")
    config.write_text(f'{config.read_text()}api_key = "{SECRET}"\n')
    assert run(["report", "run"]) == 0
    assert leaks() == [config] and "api_key" in Path("run/report.html").read_text()


def test_a_plain_word_under_an_ambiguous_name_is_no_secret():
    table = {"token": "BTC", "secret": ["apple", "Pear"], "auth": "basic"}
    assert redacted(table) == table and redacted({"password": "apple"}) != {"password": "apple"}


def test_hidden_values_keep_their_identity_but_a_new_password_is_no_new_task(monkeypatch):
    first, second = ({"token": f"0xA0b8699{x}c6218b36"} for x in "12")
    assert redacted(first) == redacted(redacted(first)) != redacted(second)
    assert same_but_for_secrets("env_kwargs", stored := redacted(first), first)
    assert not same_but_for_secrets("env_kwargs", stored, second)
    assert same_but_for_secrets("env_kwargs", {"api_key": "hunter2"}, {"api_key": "hunter3"})
    monkeypatch.setenv("HOME", "someone-else")
    assert redacted(first) != stored and same_but_for_secrets("env_kwargs", stored, first)
