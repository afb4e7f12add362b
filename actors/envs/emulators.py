"""Single ALE emulators behind the native vector environment's interface and preprocessing.

That one cannot choose a game's mode or difficulty. These can, and are slower.
"""

from typing import Any

import numpy as np
from gymnasium import spaces

from ...protocol.errors import ConfigError


def _area_weights(source: int, target: int) -> np.ndarray:
    """[target, source]: the share of each source pixel in each target pixel."""
    edges, pixels = np.arange(target + 1)[:, None] * source / target, np.arange(source)
    overlaps = np.minimum(edges[1:], pixels + 1) - np.maximum(edges[:-1], pixels)
    return (overlaps.clip(min=0) * target / source).astype(np.float32)


class _Emulator:
    def __init__(self, game: str, options: dict[str, Any], seed: int) -> None:
        from ale_py import Action, ALEInterface, roms

        self._options, self._rng = options, np.random.default_rng(seed)
        self.ale = ale = ALEInterface()
        ale.setInt("random_seed", seed)
        ale.setFloat("repeat_action_probability", options["repeat_action_probability"])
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
        full = options["full_action_space"]
        self.actions = ale.getLegalActionSet() if full else ale.getMinimalActionSet()
        self._noop = Action.NOOP
        self._fire = [Action.FIRE] * (options["use_fire_reset"] and Action.FIRE in self.actions)
        height, width = ale.getScreenDims()
        self._rows = _area_weights(height, options["img_height"])
        self._columns = _area_weights(width, options["img_width"]).T
        self.stack = np.zeros(
            (options["stack_num"], len(self._rows), options["img_width"]), np.uint8
        )
        self.frames = self.game_start = 0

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

    def _show(self, screen: np.ndarray) -> None:
        self.stack[:-1] = self.stack[1:]
        self.stack[-1] = np.rint(self._rows @ screen.astype(np.float32) @ self._columns)


class Emulators:
    """As much of `AtariVectorEnv` as `AtariGroup` uses."""

    def __init__(self, game: str, options: dict[str, Any]) -> None:
        self._game, self._options = game, options
        first = _Emulator(game, options, 0)
        self.single_observation_space = spaces.Box(0, 255, first.stack.shape, np.uint8)
        self.single_action_space = spaces.Discrete(len(first.actions))
        self._emulators: list[_Emulator] = []

    def reset(self, *, seed: np.ndarray) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        self._emulators = [_Emulator(self._game, self._options, each) for each in seed.tolist()]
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
        each = [(x.ale.lives(), x.frames, x.frames - x.game_start) for x in self._emulators]
        return dict(
            zip(("lives", "frame_number", "episode_frame_number"), np.array(each).T, strict=True)
        )
