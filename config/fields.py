"""Every setting with its type, bounds and help. Flags, files and Python all go through these."""

import re
from dataclasses import dataclass, field, fields
from typing import Any, Literal

BUILT_IN_NETWORKS = ("auto", "mlp", "small-cnn", "nature-cnn", "impala-resnet", "board-cnn")
PARTS = {
    "network": BUILT_IN_NETWORKS,
    "memory": ("none", "lstm", "gru", "transformer"),
    "distribution": ("gaussian", "squashed"),
    "algo": ("ppo", "a2c", "sac", "textbook-ppo", "textbook-impala"),
    "extra_loss": (),
}
"""The settings that may name a user's code as module:attribute, and their built-in choices."""
_MOST_ENVS, _MOST_STEPS, _WIDEST, _FLOAT32 = 10**6, 10**8, 10**5, 1e30


class _FromPreset:
    def __repr__(self) -> str:
        return "<from the preset>"

    def __reduce__(self) -> str:
        return "FROM_PRESET"


FROM_PRESET: Any = _FromPreset()


def _setting(section: str, text: str, default: Any = FROM_PRESET, **bounds: float) -> Any:
    """A field with its help text. `bounds` are least, above and most."""
    metadata = {"section": section, "help": text, **bounds}
    if default == {}:
        return field(default_factory=dict, metadata=metadata)
    return field(default=default, metadata=metadata)


@dataclass(frozen=True, kw_only=True)
class Fields:
    """What the asked-for `Config` and the resolved `Settings` have in common.

    `--help` shows each field's short text, and docs/api/settings.md adds the docstring below it.
    """

    env: str | tuple[str, ...] = _setting(
        "run", "a Gymnasium or PettingZoo id, module:Id or module:callable; several are tasks", ""
    )
    """In `module:Id`, importing the module registers the id. `envpool/ID` names one of EnvPool's.
    Modules in the working directory are found. Several environments, 256 at most, are the tasks of
    one agent. See docs/environments.md.
    """
    preset: Literal[
        "auto",
        "discrete",
        "continuous",
        "image",
        "mujoco",
        "atari",
        "atari-fast",
        "atari-large",
        "reference",
        "textbook-ppo",
        "textbook-impala",
    ] = _setting("run", "the settings to start from", "auto")
    """`auto` picks `atari` for an ALE game, `image` for other images, and else `discrete` or
    `continuous` by the action space. Outside self-play, an image of at most 1,024 numbers counts as
    a vector, and the default `network` is then `mlp`. The values are in docs/api/presets.md. The
    other presets are:

    - `mujoco`: plain PPO for MuJoCo tasks.
    - `atari-fast`: the Atari recipe for a quick look, with the same sizes on any machine.
    - `atari-large`: plain PPO for many cores and a GPU.
    - `reference`: the workload on which docs/performance.md compares trainers.
    - `textbook-ppo` and `textbook-impala`: the published algorithms, as baselines.
    """
    steps: int | None = _setting(
        "run", "stop after training on this many steps", least=1, most=10**19
    )
    """A step is one action in one environment, which on Atari is 4 emulator frames. Schedules span
    this budget, so set it to what you mean to spend.
    """
    seconds: float | None = _setting(
        "run", "stop after this long, as in 90s, 30m or 2h", None, above=0
    )
    """This replaces the preset's step budget. If you also set `steps`, the first one reached ends
    the run.
    """
    stop_at_return: float | None = _setting(
        "run", "stop once the mean return is clearly this or more", None
    )
    """The mean of the newest episodes, less two standard errors, must reach this value, in every
    task. The run's steps are kept in 30 to 60 equal blocks, and the newest blocks are taken until
    there are two and they hold 100 episodes. Thirty episodes are enough if their blocks span a
    fifth of the run.
    """
    seed: int = _setting(
        "run", "seed of the weights, environments and sampling", 0, least=0, most=2**62
    )
    """It does not fix which version of the weights an unroll uses, or which batch it lands in, so
    two runs still differ unless `deterministic` is set.
    """
    run_dir: str | None = _setting("run", "a new folder for the run (runs/ENV-TIME)", None)
    """An existing run is never overwritten. See docs/runs.md."""
    init_from: str | None = _setting(
        "run", "start from this run's policy and network settings", None
    )
    """The optimiser and the counters are new. If the spaces have changed, the run takes what fits,
    and prints what was new or left out. Parts are matched by their keys, and a lone space by its
    only equal in the new Dict.

    - A new key of the observation, a new value of a Discrete in it, or a new feature of an entity
      gets weights of 0, so actions and values are unchanged.
    - A new option of a choice gets a logit 3 below the mean of the others. It is tried now and
      then, and the greedy action is unchanged. An `action_mask` key may grow at its end.
    - A new part of the action starts with even chances, or in the middle of its range. So does a
      Box action with another shape or other bounds.
    - A key that is gone, is now critic-only or has another shape loses its weights, so the policy
      may act worse.

    The policy is refused if nothing of the observation or nothing of the action fits, if the agents
    differ, or if the change alters the layers of your own network.
    """
    deterministic: bool = _setting("run", "make the same seed give identical weights", False)
    """Stepping and training still overlap, and the final weights (`weights_sha256` in the summary)
    are identical whatever the number of actors, local or remote.

    - The environments form fixed groups. Unroll number j always comes from the same group, takes
      the same place in batch k, and uses version k - `max_lag`. Groups are placed 3 s after the
      last pool has joined, and pools that come later stay idle.
    - The learner uses one thread unless `learner_threads` says otherwise, and actors infer in
      float32.
    - It holds on one kind of CPU, with one set of library versions, for an environment that obeys
      its seed.
    - A lost actor or a resumption restarts environments. pronk says so, and the summary's
      `reproducible` is then false.
    - Callbacks run by the clock, so one that steers the run makes it unrepeatable.
    """
    checkpoint_seconds: float = _setting("run", "time between checkpoints", 300.0, above=0)
    """Lower it on machines that are pre-empted without a signal."""
    eval_seconds: float | None = _setting(
        "run", "evaluate the latest policy this often", None, above=0
    )
    """Training never waits for these evaluations. With `eval_env_kwargs` or `train_wrappers`, they
    run every 10 s unless you set this or `eval_steps`.
    """
    eval_steps: int | None = _setting(
        "run", "evaluate after every this many steps", None, least=1, most=10**19
    )
    """This evaluates the first policy, the one after the batch that reaches each multiple, and the
    last, so curves from different machines line up. None is skipped: if 64 policies or 256 MB of
    them are waiting, training waits too. Those that still wait when a run is stopped are lost.
    """
    eval_episodes: int = _setting(
        "run", "episodes in each evaluation during training", 20, least=1, most=100_000
    )
    """They are played greedily, in another process. Their seeds are always the same, and lie beyond
    those that `pronk eval --seed` accepts.
    """
    imitate: str | None = _setting(
        "run", "first copy a teacher: module:callable, a run or minari:ID", None
    )
    """docs/imitation.md is the guide. Other spaces and illegal actions are refused before training,
    and by `pronk check`. Imitation follows `init_from` if both are set, uses any `train_wrappers`
    and `opponent`, and is not repeated by `resume`. It runs in one process, on the CPU of the
    learner's host.

    - Each round has 2,048 steps from up to 16 environments. The teacher acts in the first 4 rounds,
      and the student afterwards. Copying ends after 24 rounds, or from the sixth on as soon as the
      two agree. The critic is then fitted on two thirds as many rounds again.
    - The student is taught to choose at random about once in two episodes, which is held between
      0.2% and 5% of its steps. Continuous actions keep a standard deviation of 0.15 half-ranges, or
      `initial_std` if that is less. Where the student cannot tell what the teacher would do, it
      stays less sure than that.
    - A function also sees the keys of `critic_only`. Of a run, the latest policy's sampled actions
      are copied.
    - Of a Minari data set, the first episodes are used, up to 512 MB. Actions beyond their bounds
      are clipped. Masks come from the observation, or from `action_mask` in the recorded `infos`. A
      memory starts empty at each `unroll_steps` steps of an episode, so raise that for long
      dependencies. Several agents, a Sequence and Atari's stacks of frames are refused.
    """
    wandb: str | None = _setting("run", "also log to this Weights & Biases project", None)
    """It needs the `wandb` extra. `WANDB_MODE=offline` works."""

    actors: int | Literal["auto"] = _setting(
        "machines", "number of local actor processes", "auto", least=0, most=_MOST_ENVS
    )
    """`auto` adds actors as soon as the learner starves, parks them after three measurements in a
    row show a surplus, and moves threads to or from a CPU learner. It prefers other hosts, and
    stays within memory and `max_lag`. It never changes the batch, the epochs or the learning rate.
    Cores mean those that the affinity and the cgroup quota allow.

    Local actors run at a lowered priority (nice 10), so that the learner goes first. Other programs
    go before them too. A host runs 4,096 actors at most. With 0, all steps come from remote pools.
    """
    envs: int = _setting(
        "machines", "number of environments, shared among the actors", least=1, most=_MOST_ENVS
    )
    """At most (`max_lag` + 1) x `batch_steps` / `unroll_steps` can be at work. With several agents,
    this counts seats.

    The `atari` preset has four for each core with a GPU, and one for each core, 32 at most,
    without. That number is rounded down to a power of two, and is at least 8. With `deterministic`
    it is 8.
    """
    envs_per_actor: int | None = _setting(
        "machines", "fix the number of environments in each actor", None, least=1, most=_MOST_ENVS
    )
    """Set it to 1 for a simulator that can be loaded only once in a process. Evaluation then also
    uses one copy. With several agents or tasks it is always fixed, so that each actor has whole
    environments, or every task equally often.
    """
    max_lag: int = _setting(
        "machines", "age of the oldest data to train on, in batches", least=0, most=1000
    )
    """0 is synchronous training. Data that arrives too old is dropped, and counted in
    `dropped_steps`.
    """
    device: str = _setting("machines", "the learner's device: auto, cpu, cuda or cuda:N", "auto")
    """Actors never use a GPU. See docs/gpu.md."""
    learner_threads: int | Literal["auto"] = _setting(
        "machines", "number of CPU threads for the learner", "auto", least=1, most=1024
    )
    precision: Literal["auto", "float32"] = _setting(
        "machines", "whether faster, coarser numbers may be used", "auto"
    )
    """`float32` turns off bf16, TF32, int8 and float16."""
    compile: Literal["auto", "first", "off"] = _setting(
        "machines", "when to compile a CPU's update; auto does it during a long run", "auto"
    )
    """`first` compiles before training, and `off` ignores even what earlier runs have compiled. See
    docs/compiling.md.
    """
    stall_seconds: float = _setting(
        "machines", "replace an actor that is stuck this long", 60.0, least=1
    )
    """An actor is stuck if no single step of an environment finishes in this time, however long an
    unroll takes. Building the environments may take 120 s, and goes on for as long as the actor's
    memory keeps growing.
    """
    listen: str | None = _setting("machines", "accept remote pools at HOST:PORT", None)
    """See docs/remote.md."""
    key_file: str | None = _setting(
        "machines", "the key that remote pools must have (~/.pronk/key)", None
    )
    hosts: tuple[str, ...] = _setting(
        "machines", "start a pool on each of these hosts, over SSH", ()
    )
    cluster: Literal["ray", "slurm"] | None = _setting(
        "machines", "start a pool on each node of a cluster", None
    )
    """The learner's own node is left to its local pool, unless `actors` is 0. Under Ray, pools dial
    the learner's node address, unless `listen` names another.
    """

    env_kwargs: dict[str, Any] = _setting("environment", "arguments for the environment", {})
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
        "environment", "changes to those for evaluation, whose score then chooses best", {}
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
    wrappers: tuple[str, ...] = _setting(
        "environment", "wrappers as module:Class(NAME=VALUE), inner first", ()
    )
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
    train_wrappers: tuple[str, ...] = _setting(
        "environment", "further wrappers, for training only", ()
    )
    """They go outside `wrappers`, and may not change the spaces. The training returns,
    `episodes.csv` and `stop_at_return` count their rewards. Evaluations during training, the choice
    of `best`, a sweep's scores and `pronk eval` leave them out. In self-play the rating still
    chooses `best`.
    """
    frame_stack: int = _setting(
        "environment", "number of recent observations to stack", least=1, most=10_000
    )
    """An episode starts with copies of its first observation. With several agents, each one's own
    observations are stacked, oldest first. With agents or a vector environment, an `action_mask`
    key is not stacked.
    """
    log_info: tuple[str, ...] = _setting(
        "environment", "keys of info whose numbers are averaged and logged", ()
    )
    """The metrics get `info/KEY` and `episode/KEY`. A warning names a key that is never there, or
    holds no finite number.
    """

    policies: Literal["auto", "shared", "by-role", "by-agent"] = _setting(
        "agents", "which agents share a policy", "auto"
    )
    """A role is an agent's name without its number. Up to 32 policies train in the one learner,
    each on its own rows of every batch.

    - `auto`: agents with the same role and the same spaces.
    - `by-role`: all agents of a role. Unequal spaces within a role are refused.
    - `shared`: all agents. Unequal spaces are refused.
    - `by-agent`: none, so each agent has its own.

    A policy that 2 to 64 agents share is told which of them it plays. If two of them see the same
    after the first reset, they start with different preferences. Otherwise all start alike, and
    differ only as far as that pays.
    """
    self_play: bool = _setting("agents", "also play against earlier versions, and rate them", False)
    """40% of the games are against the policy itself, 35% against a frozen snapshot, and 25%
    against a random legal player. Only the policy's own moves are trained on and counted.

    A snapshot is taken every 8 batches, or whenever the run has grown by a tenth if that is longer.
    Twelve are kept, spread over the run, and survive a resumption. A host gets each once, and at
    most one with each version of the weights. Evaluations during training play against the random
    player.

    It cannot be combined with `deterministic`, `eval_env_kwargs` or `opponent`. See
    docs/agents.md#self-play.
    """
    opponent: str | None = _setting(
        "agents", "train against this module:callable, or against random", None
    )
    """The function plays in every game. The policy takes one side at random and the function all
    the others, so it must be able to play each. Returns are then the policy's alone, and
    evaluations during training meet the same opponent. It is tried for about 2,000 steps before
    training, and by `pronk check`. Remote pools need its module, and `--allow` for it.
    """

    network: str = _setting("network", f"{', '.join(BUILT_IN_NETWORKS)} or module:callable")
    """These are the choices.

    - `auto`: `small-cnn` for each image, beside one MLP for everything else.
    - `mlp`: layers of the widths in `hidden`. An image is flattened.
    - `small-cnn`: 16 filters 8x8 at stride 4, 32 filters 4x4 at stride 2, and 256 dense.
    - `nature-cnn`: 32 filters 8x8 at stride 4, 64 filters 4x4 at stride 2, 64 filters 3x3, and 512
      dense.
    - `board-cnn`: 32, 32 and 16 filters 3x3 that keep the board's size, and 128 dense.
    - `impala-resnet`: three residual stages of 16, 32 and 32 filters, and 256 dense.
    - `module:callable`: your own torch module, as in docs/environments.md#networks.

    On an image with a side under 36, `small-cnn` and `nature-cnn` become two 3x3 layers. Beyond
    128x128 the plain CNNs gain strided layers.

    A Box is taken for an image if it has three or four axes and two neighbouring ones of 5 or more,
    or if it is a uint8 matrix of at least 16x16. Channels may come first or last. Height and width
    are two neighbouring axes that are equal or, on a board of up to 32 a side, nearly so, as in (8,
    8, 111) or (6, 7, 20). Failing that, they are the two with the largest product.
    """
    hidden: tuple[int, ...] = _setting(
        "network", "widths of the MLP's layers", least=1, most=_WIDEST
    )
    """There may be up to 1,000 layers."""
    memory: str = _setting("network", f"{', '.join(PARTS['memory'])} or module:Class")
    """The state is carried across unrolls, and is zero at the start of an episode. Gradients reach
    back to the start of the unroll, so raise `unroll_steps` for long dependencies. See
    docs/parts.md#a-memory.
    """
    lstm: bool = _setting("network", "short for --memory lstm", False)
    lstm_size: int = _setting(
        "network", "width of the memory, whatever its kind", least=1, most=_WIDEST
    )
    memory_window: int = _setting(
        "network", "number of steps that the transformer attends to", 64, least=1, most=10_000
    )
    """The transformer is one block. It sees this many of the episode's last steps, also those
    before the unroll.
    """
    activation: Literal["relu", "tanh"] = _setting("network", "activation of the MLP's layers")
    critic: Literal["auto", "shared", "separate"] = _setting(
        "network", "whether the critic shares the encoder", "auto"
    )
    """`auto` is `separate` for an MLP without a memory, and for a critic that sees more than the
    policy. A separate critic reads the policy's memory. `shared` leaves out a team's `state()`.
    SAC needs `separate` for continuous actions.
    """
    critic_only: tuple[str, ...] = _setting(
        "network", "keys of the observation that only the critic sees", ()
    )
    """Name a nested key by its path, as in `wind,body.mass`. The critic has an encoder of its own,
    which reads the whole observation, so your own network is built twice, with two spaces. Actors
    are sent neither the critic nor those keys' statistics. With several policies, each hides the
    keys that it has.

    A key that does not exist, all keys together, the action mask and `critic = "shared"` are
    refused.
    """
    critic_norm: bool = _setting("network", "use LayerNorm in a separate critic's MLP")
    """Without it, runs on tasks with a constant cost for each step may never find the goal. With
    it, PPO's critic uses ReLU whatever `activation` is.
    """
    max_entities: int = _setting(
        "network", "the most entities that a Sequence may hold", 64, least=1, most=10_000
    )
    """One more stops the run with a message, and `pronk resume --max-entities N` goes on. A lower
    limit saves memory and time. A `Policy` and an ONNX export take any number.

    A built-in network passes each entity, together with the observation's vectors, through two
    layers of 64. Its MLP then reads each feature's maximum and mean over the entities, and their
    number. All entities share one set of statistics.

    Your own network gets `[N, max_entities, numbers + 1]`. The last number is 1 for an entity, and
    the rows of padding are all 0. Its export takes exactly that many rows.
    """
    distribution: str = _setting(
        "network",
        f"for Box actions: {', '.join(PARTS['distribution'])} or module:Class",
        "gaussian",
    )
    """`squashed` is a Gaussian passed through tanh, with a spread that depends on the state. It is
    refused for an action without bounds, and any but `gaussian` is refused for an action with no
    continuous part. See docs/parts.md#a-distribution.
    """
    normalise_observations: bool = _setting(
        "network", "standardise observations by their running mean and variance"
    )
    """Each element is standardised over all batches so far. Beyond 5 standard deviations it is
    compressed, so that it keeps its order and stays under 25. A typical observation is subtracted
    first, in the observation's own type, so a small signal on a large offset survives float32.
    Pixels get a variance floor of 1 on the 0-255 scale, and their statistics come from every fifth
    step. A built-in CNN's are clipped at 5.

    An element that has never varied is read as 0, and the weights that read only it are set to 0.
    So the network computes the same when it begins to vary. Where no weights are its own, as in a
    convolution, it is faded in over 50 batches.

    An element is an outlier if it lies more than 30 standard deviations from its mean, and also
    more than 2 away (30 for an element that has been constant). The first batch is judged by its
    own middle three quarters. An outlier is left out of the statistics, but the network still sees
    it. If outliers keep coming, the compression widens to their size, so the policy can tell them
    apart. Once they make up 2% of an element's recent values, which takes five batches or more,
    they count as a real change of scale.
    """
    initial_std: float = _setting(
        "network",
        "first standard deviation of continuous actions, in half-ranges",
        above=0,
        most=_FLOAT32,
    )
    """The policy's -1 and 1 stand for the bounds of a Box action, however far apart they are. An
    element keeps its own units if a bound is infinite, 1e30 or more in size, or the extreme of a
    32-bit or 64-bit integer type. In the `continuous` preset, an action of more than three numbers
    starts with 3 divided by their count, and at least 0.4.
    """

    algo: str = _setting("learning", f"{', '.join(PARTS['algo'])} or module:Class")
    """docs/sac.md#which-algorithm helps you choose, and docs/parts.md#an-algorithm shows how to
    write one.
    """
    gamma: float = _setting("learning", "discount factor", least=0, most=1)
    gae_lambda: float = _setting(
        "learning", "decay of the advantages' trace, as in GAE", least=0, most=1
    )
    """Under SAC it is the chance that a target reaches one step further, up to 8 steps, so 0 gives
    one-step targets.
    """
    two_traces: bool = _setting(
        "learning", "average the advantages of a shorter and a longer trace"
    )
    """Their 1 - lambda are 6 and 0.2 times that of `gae_lambda`. The long trace is first shrunk to
    the short one's spread. Its share is a half, and grows to 0.9 while the return is clearly under
    its best. Setting `gae_lambda` turns this off, unless you also set this.
    """
    final_value_weight: float = _setting(
        "learning", "how far a time limit bootstraps from its own final value", least=0, most=1
    )
    """The rest of the value after a time limit is the batch's mean value. At 1, values are those of
    episodes that never end. Setting `gamma` makes this 1, unless you also set this.
    """
    refresh_targets: bool = _setting("learning", "compute PPO's targets anew for each epoch")
    anneal_std: bool = _setting(
        "learning", "keep a Gaussian's spread in a band that falls with the budget"
    )
    """With s the square of the budget's share that is left, the standard deviation stays between s
    / 2 and s + 0.05, in units of `initial_std`. It needs the `linear` schedule, and is off by
    default with `init_from` and `imitate`.
    """
    bounds_weight: float = _setting(
        "learning", "weight of PPO's penalty on a Gaussian's mean beyond the bounds", least=0
    )
    """The penalty is the square of that distance, in half-ranges, summed over the action."""
    optimiser: Literal["adam", "muon", "rmsprop"] = _setting(
        "learning", "optimiser of the hidden layers' weights"
    )
    """Adam has an epsilon of 1e-5. `muon` keeps Adam for biases, heads and small matrices, and
    moves every other weight matrix by the gradient's momentum (0.9) with its singular values made
    alike, scaled to a root mean square of 0.6 learning rates. That costs more time for each update.
    Try it where Adam stalls, as on memory tasks. Its steps do not shrink by themselves, so use it
    with the `linear` schedule.

    On a CPU, moments that have faded to almost nothing are set to 0 every 100 steps. A dead unit's
    would otherwise become subnormal numbers, which are very slow on Intel's processors.
    """
    learning_rate: float = _setting(
        "learning", "learning rate at the start", above=0, most=_FLOAT32
    )
    critic_rate_factor: float = _setting(
        "learning", "a separate critic learns this many times as fast", above=0, most=100
    )
    """It has no effect where the policy and the critic share their network."""
    schedule: Literal["constant", "linear", "kl"] = _setting(
        "learning", "how the learning rate changes"
    )
    """These are the choices.

    - `constant` stays at `learning_rate`.
    - `linear` falls to 0 at the end of `steps` or `seconds`, whichever comes first.
    - `kl` divides the rate by 1.5 when the metric `kl` exceeds 0.03, and multiplies it by 1.5 under
      0.0075. It stays between 1/50 and 6 times `learning_rate`. A2C and SAC refuse it.
    """
    unroll_steps: int = _setting(
        "learning", "consecutive steps that an environment sends at once", least=1, most=_MOST_STEPS
    )
    batch_steps: int = _setting("learning", "new steps in each batch", least=2, most=_MOST_STEPS)
    """It must be a multiple of `unroll_steps`. Actors get new weights after each batch. Under SAC,
    raise it for more than 24 environments.
    """
    minibatch_steps: int = _setting(
        "learning", "steps in each gradient step", least=1, most=_MOST_STEPS
    )
    epochs: int = _setting(
        "learning", "number of PPO's passes over each batch", least=1, most=10_000
    )
    replay: int = _setting(
        "learning", "recent steps that PPO reuses for each new one", least=0, most=15
    )
    """Each batch is joined by this many times as many unrolls, drawn from the last 16 batches.
    Those stay on the learner's device (120 MB for the Atari recipe), and are not saved in
    checkpoints.

    Step counts, `lag`, `lag_kl` and the observation statistics cover new steps only. A replayed
    time limit keeps the final value that it had when new. With a memory, a replayed unroll starts
    from the state that its actor had.
    """
    samples_per_step: float = _setting(
        "learning", "samples that SAC trains on for each step taken", above=0, most=10**6
    )
    """Each batch of new steps gets its samples before the next is taken, so the ratio holds to
    within one minibatch at any speed. A slow learner holds the actors back, and a fast one waits.
    """
    recency: float = _setting(
        "learning", "how strongly SAC's samples favour recent steps", least=1, most=100
    )
    """A sample's age, as a share of the replay, is an even draw from 0 to 1 raised to this power.
    So 1 draws evenly, and 3 takes half of the samples from the newest eighth. Drawn evenly at a low
    `samples_per_step`, most new steps would wait long to be trained on at all.
    """
    replay_steps: int = _setting(
        "learning", "the most steps that SAC's replay keeps", least=1, most=10**10
    )
    """The replay lives on the learner's GPU if it takes at most half of the free memory there, and
    else on the host. It is never larger than `steps` can fill, and a run whose replay cannot fit is
    refused with the estimate. A stack of images is kept as single frames, apart from each unroll's
    first. Stacks made by your own wrapper, or under `train_wrappers`, are kept as they come.

    Each checkpoint adds the new steps to `RUN/replay/`, in files of up to 64 MB with checksums, and
    removes those of forgotten steps. If they cannot be written, the run warns once, and tries again
    at each checkpoint.

    `resume` uses the newest steps that fit, and gives a notice if a file is damaged or missing. The
    replay starts empty if `env`, `env_kwargs`, a wrapper, `frame_stack` or `unroll_steps` has
    changed, apart from credentials. The earlier steps then stay on disk, and are used again if the
    change is undone. A callback's `call_envs` does not empty it.
    """
    clip: float = _setting(
        "learning", "PPO's clip range for the probability ratio", above=0, most=_FLOAT32
    )
    lag_penalty: bool = _setting("learning", "pull PPO towards the policy that made stale data")
    """This adds beta times the KL divergence from the acting policy to PPO's loss, where beta is
    (`lag_kl` / 0.03 - 1) / 2, kept between 0 and 2. So it does nothing while the data is fresh. It
    is on by default when `max_lag` is above 2 and there is no replay. See
    docs/learning.md#high-lag.
    """
    extra_loss: str | None = _setting(
        "learning", "add the term of this module:callable to the loss", None
    )
    """With several policies it is called for each. The update then runs without a CUDA graph. See
    docs/steering.md#your-own-loss.
    """
    entropy_weight: float = _setting(
        "learning", "weight of the entropy bonus", least=0, most=_FLOAT32
    )
    """Under SAC it is a floor under the tuned temperature, as a share of one step's reward."""
    entropy_floor: float = _setting(
        "learning", "keep this share of the first entropy of discrete actions", least=0, most=1
    )
    """An entropy bonus applies only while the entropy is under the floor, with a weight of at
    most 0.05. The floor falls to 0 at 80% of the budget. It needs the `linear` schedule.
    """
    novelty_weight: float = _setting(
        "learning", "weight of PPO's bonus for rare observations", least=0, most=100
    )
    """At 1 it pulls the policy as strongly as the rewards do. It applies until a task's first
    reward, and early in a run while training stands still. Returns and values do not include it.
    It is 0 by default with `init_from` and `imitate`. See docs/learning.md#novelty.
    """
    hold_noise: bool = _setting(
        "learning", "keep the noise on continuous actions for several steps at a time"
    )
    """An environment keeps its noise for n steps, where n is at most 16 and its chance falls as
    1 / n². Fresh noise at each step mostly cancels out in a heavy body, which then never gets far.
    It does not apply to several agents. It is meant for SAC, since PPO's gradient is right only if
    the noise is fresh.
    """
    short_start: bool = _setting("learning", "keep each environment's first episodes short")
    """For an environment's first 8,192 / `envs` steps, its episodes are cut after at most 128. A
    few environments with long episodes otherwise spend those steps wherever they first got stuck,
    and SAC then learns to go there. One environment in eight plays whole episodes meanwhile. A cut
    is made as by `stagger_episodes`, and applies to the same environments.
    """
    stagger_episodes: bool = _setting(
        "learning", "put episodes of equal length out of step with each other"
    )
    """If most of a group's first episodes end at the same step, and outlast an unroll, each of its
    environments is reset early once. That episode is trained on as if a time limit had cut it, and
    is not scored. This applies to single environments, and to EnvPool's and Gymnasium's vector
    environments without wrappers around them. It does not apply to several tasks or agents.
    """
    anneal_entropy: bool = _setting("learning", "let entropy_weight fall with a linear schedule")
    """The weight reaches 0 at 80% of the budget. Early play then varies, and the policy has time
    left to grow sharp.
    """
    value_weight: float = _setting("learning", "weight of the value loss", least=0, most=_FLOAT32)
    """That loss is in normalised units, so the weight does not depend on the size of the rewards.
    """
    max_grad_norm: float = _setting("learning", "clip the gradient's norm to this", above=0)
    advantage_scale: Literal["running", "batch"] = _setting(
        "learning", "which spread PPO divides the advantages by"
    )
    """`running` is their standard deviation over about the last ten batches, or longer where a
    large reward is rare. `batch` is each batch's own, which shrinks exactly the batches that hold
    such a reward. The default is `batch` with `clip_rewards`, and else `running`.

    If the largest reward, or one within a hundredth of its size, does not come again for ten
    batches, the running scale starts afresh. So do values that the remaining rewards could not add
    up to. Once such a reward has returned, the wait is three times its longest gap, up to 100
    batches.
    """
    attend_to_motion: bool = _setting(
        "learning", "with Muon on Atari, have the first filters favour what moves"
    )
    """What all four frames share, such as the bricks that are left, covers far more pixels than a
    ball, and lets the critic memorise single games. So the part of each filter that is the same in
    every frame starts, and moves, at 0.15 of its usual size. The network itself is an ordinary one.

    Its matrices are also held to a root mean square of 0.16. Muon's steps would otherwise let them
    grow all through a long run, and with them the features and the noise of the heads' steps.
    """
    uneven_start: bool = _setting(
        "learning", "start with discrete actions that depend on the observation"
    )
    """An agent can learn to read its partner's actions only if they already carry information. It
    applies to an MLP, and is on by default with several policies, except in self-play.
    """
    clip_rewards: bool = _setting("learning", "learn from rewards that are clipped to -1..1")
    """Reported returns stay raw."""

    @property
    def tasks(self) -> tuple[str, ...]:
        return (self.env,) if isinstance(self.env, str) else self.env

    @property
    def env_name(self) -> str:
        return ", ".join(self.tasks)

    @property
    def own_parts(self) -> dict[str, str]:
        """Those of the PARTS that name a user's code."""
        names = ((part, getattr(self, part)) for part in PARTS)
        return {part: name for part, name in names if isinstance(name, str) and ":" in name}

    @property
    def policy_parts(self) -> dict[str, str]:
        """Those of them that are needed to act."""
        return {k: x for k, x in self.own_parts.items() if k not in ("algo", "extra_loss")}

    @property
    def code_names(self) -> list[str]:
        """The settings that may name code."""
        teacher = None if str(self.imitate).startswith("minari:") else self.imitate
        scripts = (
            x for x in (teacher, self.opponent) if re.fullmatch(r"[\w.<>]+:[\w.<>#]+", str(x))
        )
        names = (
            *self.tasks,
            *self.wrappers,
            *self.train_wrappers,
            *self.own_parts.values(),
            *scripts,
        )
        return [name.partition("(")[0].strip() for name in names if isinstance(name, str)]

    @property
    def user_modules(self) -> set[str]:
        """The modules that these settings would have a process import."""
        return {name.partition(":")[0] for name in self.code_names if ":" in name}

    @property
    def has_remote_pools(self) -> bool:
        return bool(self.listen or self.hosts or self.cluster)


SETTINGS = {setting.name: setting for setting in fields(Fields)}
DURATIONS = tuple(name for name in SETTINGS if name.endswith("seconds"))
TABLES = ("env_kwargs", "eval_env_kwargs")
WRAPPERS = ("wrappers", "train_wrappers")
ARGUMENTS = (*TABLES, *WRAPPERS)
"""The settings that hold arguments for the user's code, and so may hold secrets."""


def given(config: Fields) -> dict[str, Any]:
    """The settings that are not left to the preset."""
    values = ((name, getattr(config, name)) for name in SETTINGS)
    return {name: value for name, value in values if value is not FROM_PRESET}
