"""Single ALE emulators behind the native vector environment's interface and preprocessing.

That one cannot choose a game's mode or difficulty, or take wrappers. These can, and are slower.
"""

import contextlib
from typing import Any

import numpy as np
from gymnasium import spaces

from ...system.errors import ConfigError
from .blend_table import without_blend_table


class _Shrinker:
    """Averages the rows of a picture by area.

    A product with the whole matrix of weights would start BLAS's threads, which crawl on a busy
    machine. Each row of the result draws on only a few of the source's.
    """

    def __init__(self, source: int, target: int) -> None:
        edges, pixels = np.arange(target + 1)[:, None] * source / target, np.arange(source)
        overlaps = (np.minimum(edges[1:], pixels + 1) - np.maximum(edges[:-1], pixels)).clip(min=0)
        self._rows = np.argsort(-overlaps, 1)[:, : np.count_nonzero(overlaps, 1).max()]
        shares = np.take_along_axis(overlaps, self._rows, 1) * target / source
        self._shares = shares.astype(np.float32)

    def __call__(self, picture: np.ndarray) -> np.ndarray:
        return np.einsum("tk,tkw->tw", self._shares, picture[self._rows].astype(np.float32))


class Emulator:
    def __init__(self, game: str, options: dict[str, Any], seed: int) -> None:
        from ale_py import Action, ALEInterface

        self._game, self._options = game, options
        self.ale = ale = ALEInterface()
        self._load(seed)
        full = options["full_action_space"]
        self.actions = ale.getLegalActionSet() if full else ale.getMinimalActionSet()
        self._noop = Action.NOOP
        self._fire = [Action.FIRE] * (options["use_fire_reset"] and Action.FIRE in self.actions)
        height, width = ale.getScreenDims()
        self._rows = _Shrinker(height, options["img_height"])
        self._columns = _Shrinker(width, options["img_width"])
        self.stack = np.zeros(
            (options["stack_num"], options["img_height"], options["img_width"]), np.uint8
        )
        self.frames = self.game_start = 0

    def seed(self, seed: int) -> None:
        """ALE takes a seed only while it loads a game."""
        if self.frames or seed != self._seed:
            self._load(seed)

    def info(self) -> dict[str, int]:
        return {
            "lives": self.ale.lives(),
            "frame_number": self.frames,
            "episode_frame_number": self.frames - self.game_start,
        }

    def reset(self) -> None:
        self.ale.reset_game()
        self.frames += 1  # So that every game starts at a number of its own.
        self.game_start = self.frames
        noops = self._rng.integers(self._options["noop_max"] + 1)
        for action in self._fire + [self._noop] * noops:
            self.ale.act(action)
        self.stack[:] = 0
        self._show(self.ale.getScreenGrayscale())

    def step(self, action: int) -> tuple[int, bool, bool, bool]:
        """The reward, and whether the game is over, has run out of time, or has taken a life."""
        ale, options = self.ale, self._options
        reward, lives, screens, over, cut = 0, ale.lives(), [], False, False
        for frames_left in reversed(range(options["frameskip"])):
            reward += ale.act(self.actions[action])
            self.frames += 1
            over = ale.game_over(with_truncation=False)
            cut = ale.getEpisodeFrameNumber() >= options["max_num_frames_per_episode"]
            if frames_left < 1 + options["maxpool"] or over or cut:
                screens.append(ale.getScreenGrayscale())
            if over or cut:
                break
        self._show(np.max(screens, 0))
        return reward, over, cut and not over, options["life_loss_info"] and ale.lives() < lives

    def _load(self, seed: int) -> None:
        from ale_py import roms

        ale, game, options = self.ale, self._game, self._options
        self._seed, self._rng = seed, np.random.default_rng(seed)
        ale.setInt("random_seed", seed % 2**31)
        ale.setFloat("repeat_action_probability", options["repeat_action_probability"])
        # A user's wrapper can reach the emulator, and may have turned averaging on.
        with contextlib.nullcontext() if ale.getBool("color_averaging") else without_blend_table():
            ale.loadROM(str(roms.get_rom_path(game)))
        for name, choices, choose in (
            ("mode", ale.getAvailableModes(), ale.setMode),
            ("difficulty", ale.getAvailableDifficulties(), ale.setDifficulty),
        ):
            if (choice := options.get(name)) is not None:
                if choice not in choices:
                    raise ConfigError(
                        f"{name} is {choice!r}; for {game} it must be one of {choices}."
                    )
                choose(choice)

    def _show(self, screen: np.ndarray) -> None:
        self.stack[:-1] = self.stack[1:]
        self.stack[-1] = np.rint(self._columns(self._rows(screen).T).T)


class Emulators:
    """As much of `AtariVectorEnv` as `AtariGroup` uses."""

    def __init__(self, game: str, options: dict[str, Any]) -> None:
        self._game, self._options = game, options
        first = Emulator(game, options, 0)
        self.single_observation_space = spaces.Box(0, 255, first.stack.shape, np.uint8)
        self.single_action_space = spaces.Discrete(len(first.actions))
        self._emulators: list[Emulator] = []

    def reset(self, *, seed: np.ndarray) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        self._emulators = [Emulator(self._game, self._options, each) for each in seed.tolist()]
        for emulator in self._emulators:
            emulator.reset()
        return self._stacks(), self._info()

    def step(self, actions: np.ndarray) -> tuple[Any, ...]:
        outcomes = [x.step(action) for x, action in zip(self._emulators, actions, strict=True)]
        rewards, over, cut, life_lost = map(np.array, zip(*outcomes, strict=True))
        finals = self._stacks()
        for index in np.flatnonzero(over | cut):
            self._emulators[index].reset()
        return self._stacks(), rewards, over | life_lost, cut, self._info() | {"final_obs": finals}

    def close(self) -> None:
        self._emulators = []

    def _stacks(self) -> np.ndarray:
        return np.stack([emulator.stack for emulator in self._emulators])

    def _info(self) -> dict[str, np.ndarray]:
        each = [emulator.info() for emulator in self._emulators]
        return {key: np.array([info[key] for info in each]) for key in each[0]}
