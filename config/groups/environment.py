"""The settings that build an environment."""

import functools
from dataclasses import dataclass
from typing import Any

from ..setting import setting

_setting = functools.partial(setting, "environment")


@dataclass(frozen=True, kw_only=True)
class EnvironmentFields:
    env_kwargs: dict[str, Any] = _setting("arguments for the environment", {})
    """An example is `'fee=0.001,symbol=ABC,size=(1,3),prices={0: 1.0}'`. Tuples, sets and keys keep
    their types. A file, flags and Python keywords are merged by key, and each key's value is
    replaced whole. `env:NAME` stands for the text in that variable, as docs/sharing.md describes.

    `true` and `false` are switches in any case. Typed text that could be meant in two ways, such as
    `off`, `no`, `null` or `[a,b]`, is refused unless it is in quotes.

    A secret that is given directly is never stored. pronk recognises one, here and in a wrapper's
    arguments, in these ways:

    - By its name, in any case and at any depth, such as `api_key`, `accessToken`, `DB_PASSWORD`,
      `client_secret`, `Authorization`, and all text under `credentials`. `obs_key`, `max_tokens`,
      `n_keys`, `password_file`, `pad_token`, switches and numbers under 1,000 are not secrets.
      Nor is a plain word of up to eight letters under `token`, `secret`, `pass`, `auth`, `cookie`
      or `bearer`, as in `token=BTC`.
    - By a name that ends in `key`, with a value that looks random, as in `broker_key=a8Xk29Lq0Zp3`.
    - By its place in a URL or a connection string, as in `postgres://me:<secret>@box/db`,
      `?api_key=<secret>` and `Uid=me;Pwd=<secret>`.
    - By its shape: bearer tokens, JWTs, PEM private keys, and the keys of AWS, GitHub, Google,
      Hugging Face, OpenAI, Slack and Stripe.
    """
    eval_env_kwargs: dict[str, Any] = _setting(
        "changes to those for evaluation, whose score then chooses best", {}
    )
    """With this or `train_wrappers`, held-out episodes choose the best policy:

    1. During the run, the champion is the policy with the highest evaluation. `best` is the latest
       evaluated policy, unless the champion beats it by three standard errors. Episodes are
       compared in pairs, seed by seed.
    2. At the end, the champion and the final policy play on fresh seeds, and the same rule picks
       the winner.
    3. The winner plays further fresh episodes, which give `best_eval_return`. They chose nothing,
       so luck does not inflate it.

    In steps 2 and 3 a policy plays 100 episodes, or as many as fit into 20 s, and at least
    `eval_episodes`. A run that is stopped by a signal skips both.
    """
    wrappers: tuple[str, ...] = _setting("wrappers as module:Class(NAME=VALUE), inner first", ())
    """A bare name is from `gymnasium.wrappers`, as in
    `'TimeLimit(max_episode_steps=500),my_module:Wrapper'`.

    A new run refuses a wrapper that learns statistics from the data, also inside your own callable.
    Gymnasium's are found by type, and are accepted with `update_running_mean = False`. Any other
    wrapper is shown the same 40 steps several times, and is refused if its observations or rewards
    change because of attributes that depend on the data. Noise, schedules and curricula that act on
    the environment pass. The check does not see statistics in a global variable or a closure, or
    your own wrappers inside an `AsyncVectorEnv`. A stored run that has such a wrapper plays 1,000
    steps in each copy before it is evaluated, to fill the statistics.

    On an ALE game, wrappers run on single emulators, which are slower, and keep the preprocessing
    and the `atari` preset. A wrapper sees one grey 84x84 frame for each step, and can reach the
    emulator as `env.unwrapped.ale`. The frames are stacked after it, unless it stacks them itself.
    You get ALE's plain game, with no preprocessing, if the wrappers skip frames, shrink the
    picture, work only on the plain picture, or come with `env_kwargs` that only the plain game
    takes. The run then says so.
    """
    train_wrappers: tuple[str, ...] = _setting("further wrappers, for training only", ())
    """They go outside `wrappers`, and may not change the spaces. The training returns,
    `episodes.csv` and `stop_at_return` count their rewards. Evaluations during training, the choice
    of `best`, a sweep's scores and `pronk eval` leave them out. In self-play the rating still
    chooses `best`.
    """
    frame_stack: int = _setting("number of recent observations to stack", least=1, most=10_000)
    """An episode starts with copies of its first observation. With several agents, each one's own
    observations are stacked, oldest first. With agents or a vector environment, an `action_mask`
    key is not stacked.
    """
    log_info: tuple[str, ...] = _setting("keys of info whose numbers are averaged and logged", ())
    """The metrics get `info/KEY` and `episode/KEY`. A warning names a key that is never there, or
    holds no finite number. Name a key within a nested table by its path, as in `log.speed`. A
    pattern such as `reward_*` takes every key that fits, up to 256, but gives them no columns in
    `episodes.csv`.
    """
    limit: tuple[str, ...] = _setting("keep the mean cost of an episode within KEY=NUMBER", ())
    """An episode's cost is the sum of `info[KEY]` over its steps, where a step without the key
    costs 0. There may be 16 limits, and Python and TOML also take a table. Training keeps to them
    once the first episodes have ended. See docs/objectives.md#keep-within-a-limit.
    """
    durations: str | None = _setting("the key of info that says how long a step took", None)
    """What follows a step is then discounted by `gamma` to the power of that number, or of 1 where
    the key is missing. See docs/objectives.md#steps-of-unequal-length.
    """
    goal_reward: str | None = _setting("a module:callable in place of compute_reward", None)
    """It gets a batch of achieved goals, a batch of desired ones and an empty `info`, and returns a
    reward for each row. Before training it is compared with the rewards of some random steps.
    """
    env_device: str = _setting("let the environment see a GPU: cpu, cuda or cuda:N", "cpu")
    """Each actor's environments then see that GPU alone, as `cuda:0`, and a host runs one actor
    unless `actors` says otherwise. The policy still acts on the CPU. See
    docs/simulators.md#tensors.
    """
