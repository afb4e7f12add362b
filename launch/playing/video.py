"""Recording an episode."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ...system.errors import ConfigError

Record = Callable[[np.ndarray | None], None]


@contextlib.contextmanager
def recorder(video: Path | None) -> Iterator[Record | None]:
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
