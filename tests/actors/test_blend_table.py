import ale_py
import numpy as np
import pytest
from pronk.actors.envs import blend_table as _blend_table
from pronk.actors.envs.blend_table import without_blend_table
from pronk.actors.groups import open_group
from pronk.config.resolving import resolve
from pronk.config.settings import Config
from pronk.system.linking import linked_pointer


def frames(size, *, repeatable=True, **settings):
    """What each emulator shows, [emulator, step, ...], while all get the same actions."""
    environment = resolve(Config(env="ALE/Pong-v5", **settings), "atari").environment
    group, shown = open_group(environment, size, 7, repeatable=repeatable), []
    for action in np.random.default_rng(0).integers(6, size=60):
        group.step(np.full((size, 1), action), np.zeros((size, 0)))
        shown.append(group.observations[0][:, -1].copy())
    group.close()
    return np.stack(shown, 1)


@pytest.mark.parametrize("settings", [{}, {"env_kwargs": {"mode": 0}}])
def test_a_seed_gives_the_same_games_with_and_without_the_table(settings, monkeypatch):
    with without_blend_table() as has_effect:
        assert has_effect
    spared = frames(2, **settings)
    monkeypatch.setattr(_blend_table, "_pointer_and_target", lambda: None)
    assert np.array_equal(spared, frames(2, **settings))


@pytest.mark.parametrize("repeatable", [True, False])
def test_no_emulator_is_a_copy_of_another(repeatable):
    games = frames(8, repeatable=repeatable, env_kwargs={"noop_max": 0})  # All start alike.
    assert len({game.tobytes() for game in games}) == 8


def test_the_table_is_left_out_only_within_the_context():
    def averaged_screen():
        ale = ale_py.ALEInterface()
        ale.setBool("color_averaging", True)
        ale.loadROM(str(ale_py.roms.get_rom_path("breakout")))
        return ale.getScreenRGB()

    before = averaged_screen()
    with pytest.raises(KeyError), without_blend_table():
        raise KeyError
    assert before.any() and np.array_equal(before, averaged_screen())


def test_a_library_without_the_function_has_no_pointer():
    assert linked_pointer(ale_py._ale_py.__file__, "no_such_function") is None
    assert linked_pointer("no-such-library.so", "getpid") is None
