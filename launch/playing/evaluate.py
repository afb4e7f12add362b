"""Playing episodes with a saved policy."""

import contextlib
import math
import random
import statistics
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ...actors.actor import seed_global_generators
from ...actors.envs.choice import open_group
from ...actors.envs.group import INVALID
from ...actors.inference.plain import Inference
from ...policy.checkpoint import Checkpoint
from ...policy.distribution import Sampler
from ...policy.saved import restore_model
from ...protocol.errors import ConfigError
from ...protocol.wire.unroll import FILLER, RESET

_MOST_ENVS = 10
_SEED_OFFSET = 1 << 62  # Away from the seeds that training draws.


@torch.inference_mode()
def evaluate(
    checkpoint: Checkpoint,
    *,
    episodes: int,
    max_steps: int,
    greedy: bool = False,
    seed: int = 0,
    video: Path | None = None,
) -> dict[str, Any]:
    """Each environment plays a fixed number of episodes, so short ones are not favoured."""
    model = restore_model(checkpoint)
    inference, sampler = Inference(model), Sampler(model.distribution)
    rng = np.random.default_rng(seed)
    results: list[tuple[float, int, bool]] = []
    round_number = 0
    most_envs = (
        1 if checkpoint.settings.envs_per_actor == 1 else _MOST_ENVS
    )  # It may allow no more.
    with _recorder(video) as record, _global_seed(seed):
        while len(results) < episodes:  # A capped episode cannot be reset, so it ends its round.
            size = min(episodes - len(results), most_envs)
            group = open_group(
                checkpoint.settings.environment, size, _SEED_OFFSET + 1000 * seed + round_number,
                expected=checkpoint.spaces, render=video is not None,
            )  # fmt: skip
            with contextlib.closing(group):
                left = episodes - len(results)
                quota = left // group.size + (np.arange(group.size) < left % group.size)
                state = torch.zeros(group.size, model.state_size)
                returns, lengths = np.zeros(group.size), np.zeros(group.size, int)
                spoilt = 0
                while quota.any():
                    if record and not round_number and quota[0]:
                        record(group.render())
                    outputs, state = inference(group.observations, state)
                    noise = 0.0 if greedy else sampler.noise(rng, group.size)
                    group.step(*sampler.choose(outputs, group.masks, noise))
                    returns, lengths = returns + group.rewards, lengths + 1
                    ended = group.flags & RESET > 0
                    for row in np.flatnonzero((ended | (lengths >= max_steps)) & (quota > 0)):
                        if not group.flags[row] & (INVALID | FILLER):
                            results.append((float(returns[row]), int(lengths[row]), not ended[row]))
                            quota[row] = quota[row] - 1 if ended[row] else 0
                    spoilt += np.count_nonzero(group.flags & INVALID)
                    if spoilt > 100 + 10 * episodes:
                        raise ConfigError("The environment keeps giving NaNs. Try pronk check.")
                    returns[ended], lengths[ended], state.numpy()[ended] = 0, 0, 0
            round_number += 1
    return _summary(results) | {"greedy": greedy, "trained_steps": checkpoint.progress["steps"]}


@contextlib.contextmanager
def _global_seed(seed: int) -> Iterator[None]:
    """Many simulators draw from the global generators. The caller gets its own states back."""
    states = random.getstate(), np.random.get_state()
    with torch.random.fork_rng(devices=[]):
        seed_global_generators(seed)
        try:
            yield
        finally:
            random.setstate(states[0])
            np.random.set_state(states[1])


def _summary(results: list[tuple[float, int, bool]]) -> dict[str, Any]:
    returns, lengths, capped = (list(column) for column in zip(*results, strict=True))
    mean, count = statistics.fmean(returns), len(returns)
    spread = statistics.stdev(returns) if count > 1 else None
    margin = student_t(count - 1) * spread / math.sqrt(count) if spread is not None else None
    return {
        "episodes": count,
        "mean_return": mean,
        "std_return": spread,
        "min_return": min(returns),
        "max_return": max(returns),
        "confidence_interval": None if margin is None else [mean - margin, mean + margin],
        "mean_episode_steps": statistics.fmean(lengths),
        "capped_episodes": sum(capped),
        "returns": returns,
    }


def student_t(degrees: int) -> float:
    """The 97.5% point of Student's t distribution: tabled up to 4, then by its series in 1/n."""
    if degrees <= 4:
        return (12.706, 4.303, 3.182, 2.776)[degrees - 1]
    return 1.96 + 2.3723 / degrees + 2.8225 / degrees**2 + 2.5558 / degrees**3


@contextlib.contextmanager
def _recorder(video: Path | None) -> Iterator[Callable[[np.ndarray | None], None] | None]:
    if video is None:
        yield None
        return
    if video.suffix not in (".mp4", ".gif") or not video.parent.is_dir():
        raise ConfigError(
            f"Cannot write the video {video}. Name an .mp4 or .gif in a folder that exists."
        )
    try:
        import imageio.v2 as imageio

        options: dict[str, Any] = (
            {"fps": 30, "macro_block_size": 2} if video.suffix == ".mp4" else {}
        )
        writer: Any = imageio.get_writer(video, **options)
    except (ImportError, ValueError):
        raise ConfigError("Video needs imageio. Run: pip install 'imageio[ffmpeg]'") from None

    def record(frame: np.ndarray | None) -> None:
        if frame is None:
            raise ConfigError(
                "The environment draws nothing. For a video it must take render_mode='rgb_array', "
                "and its render() must return a picture."
            )
        writer.append_data(np.asarray(frame, np.uint8))

    with contextlib.closing(writer):
        yield record
