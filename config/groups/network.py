"""The settings that shape the network."""

import functools
from dataclasses import dataclass
from typing import Literal

from ..setting import BUILT_IN_NETWORKS, LARGEST_NUMBER, PARTS, WIDEST, setting

_setting = functools.partial(setting, "network")


@dataclass(frozen=True, kw_only=True)
class NetworkFields:
    network: str = _setting(f"{', '.join(BUILT_IN_NETWORKS)} or module:callable")
    """These are the choices.

    - `auto`: `small-cnn` for each image, beside one MLP for everything else. Any other CNN that
      you name takes that place.
    - `structured`: the same, with [layers that suit](../structures.md) each table of things, graph,
      small grid, large Discrete and text. It is the default where the spaces hold one of those.
    - `mlp`: layers of the widths in `hidden`. An image is flattened.
    - `pooled-cnn`, the default for images: 16 filters at a stride that leaves about 32 cells a
      side, then 32, 32 and 64 filters 3x3 with a max-pool before each. LayerNorm and 256 dense
      read each channel's maximum, and a map of at most 6x6 cells.
    - `pooled-resnet`: the stages of `impala-resnet`, read in the same way. It is the default on a
      GPU if you set `steps` to 20M or more.
    - `small-cnn`: 16 filters 8x8 at stride 4, 32 filters 4x4 at stride 2, and 256 dense.
    - `nature-cnn`: 32 filters 8x8 at stride 4, 64 filters 4x4 at stride 2, 64 filters 3x3, and 512
      dense.
    - `board-cnn`: 32, 32 and 16 filters 3x3 that keep the board's size, and 128 dense.
    - `impala-resnet`: three residual stages of 16, 32 and 32 filters, and 256 dense.
    - `module:callable`: your own torch module, as in docs/environments.md#networks.

    On an image with a side under 36, `pooled-cnn`, `small-cnn` and `nature-cnn` become two 3x3
    layers. Beyond 128x128 the last two gain strided layers.

    A Box is taken for an image if it has three or four axes and two neighbouring ones of 5 or more,
    or if it is a uint8 matrix of at least 16x16. Channels may come first or last. Height and width
    are two neighbouring axes that are equal or, on a board of up to 32 a side, nearly so, as in (8,
    8, 111) or (6, 7, 20). Failing that, they are the two with the largest product.
    """
    hidden: tuple[int, ...] = _setting("widths of the MLP's layers", least=1, most=WIDEST)
    """There may be up to 1,000 layers."""
    choose_from: tuple[str, ...] = _setting("keys of the things that a discrete action picks from")
    """Name one Sequence or Graph, or arrays that have a row for each option, or `observation` for a
    lone one. The policy then treats the things alike whatever their order, and can play with
    another number of them. It is set for you if the environment's first masks show it. Otherwise
    the network guesses from the shapes. See docs/structures.md.
    """
    attention: bool = _setting("let the rows of a table attend to each other", False)
    """This adds one layer of self-attention to the `structured` network. It helps where an option's
    worth depends on particular other rows, and its cost grows with the square of their number.
    """
    memory: str = _setting(f"{', '.join(PARTS['memory'])} or module:Class")
    """The state is carried across unrolls, and is zero at the start of an episode. Gradients reach
    back to the start of the unroll, so raise `unroll_steps` for long dependencies. See
    docs/parts.md#a-memory.
    """
    memory_reads: Literal["observations", "actions", "rewards"] = _setting(
        "how much a memory reads of the step before", "actions"
    )
    """`actions` is the observation and the last action. `rewards` adds the last reward, for a task
    in which only the rewards show what to do. A program must then pass that reward to `Policy.act`
    or to an export, and there can be only one agent. A choice of over 256 options is left out.
    """
    lstm: bool = _setting("short for --memory lstm", False)
    lstm_size: int = _setting("width of the memory, whatever its kind", least=1, most=WIDEST)
    memory_window: int = _setting(
        "number of steps that the transformer attends to", 64, least=1, most=10_000
    )
    """The transformer is one block. It sees this many of the episode's last steps, also those
    before the unroll.
    """
    activation: Literal["relu", "tanh", "elu", "silu"] = _setting("activation of the MLP's layers")
    critic: Literal["auto", "shared", "separate"] = _setting(
        "whether the critic shares the encoder", "auto"
    )
    """`auto` is `separate` for a built-in network without a CNN, unless that is `structured`, and
    for a critic that sees more than the policy. A separate critic reads the policy's memory.
    `shared` leaves out a team's `state()`. SAC needs `separate` for continuous actions.
    """
    critic_only: tuple[str, ...] = _setting("keys of the observation that only the critic sees", ())
    """Name a nested key by its path, as in `wind,body.mass`. The critic has an encoder of its own,
    which reads the whole observation, so your own network is built twice, with two spaces. Actors
    are sent neither the critic nor those keys' statistics. With several policies, each hides the
    keys that it has.

    A key that does not exist, all keys together, the action mask and `critic = "shared"` are
    refused.
    """
    critic_norm: bool = _setting("use LayerNorm in a separate critic's MLP")
    """Without it, runs on tasks with a constant cost for each step may never find the goal. With
    it, PPO's critic uses ReLU whatever `activation` is.
    """
    max_entities: int = _setting(
        "the most entities that a Sequence may hold", 64, least=1, most=10_000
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
        f"for Box actions: {', '.join(PARTS['distribution'])} or module:Class", "gaussian"
    )
    """`squashed` is a Gaussian passed through tanh, with a spread that depends on the state. It is
    refused for an action without bounds, and any but `gaussian` is refused for an action with no
    continuous part. See docs/parts.md#a-distribution.
    """
    normalise_observations: bool = _setting(
        "standardise observations by their running mean and variance"
    )
    """Each element is standardised over all batches so far. Beyond 5 standard deviations it is
    compressed, so that it keeps its order and stays under 25. A typical observation is subtracted
    first, in the observation's own type, so a small signal on a large offset survives float32.
    Pixels get a variance floor of 1 on the 0-255 scale, and their statistics come from every fifth
    step. A built-in CNN's are clipped at 5. Without a long replay, the statistics stay still for
    the last 5% of a linear `schedule`, where learning is too slow to make up for their drift.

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
        "first standard deviation of continuous actions, in half-ranges",
        above=0,
        most=LARGEST_NUMBER,
    )
    """The policy's -1 and 1 stand for the bounds of a Box action, however far apart they are. An
    element keeps its own units if a bound is infinite, 1e30 or more in size, or the extreme of a
    32-bit or 64-bit integer type. In the `continuous` preset, an action of more than three numbers
    starts with 3 divided by their count, and at least 0.4.
    """
