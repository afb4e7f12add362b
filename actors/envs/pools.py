"""EnvPool's environments, which are named `envpool/ID` or built by a user's callable."""

import ctypes
import functools
import sys
import warnings
from collections.abc import Callable
from typing import Any

from ...system.errors import ConfigError, did_you_mean, nearest

PREFIX = "envpool/"
_DEFAULT_SEED = 42
_SET_BY_PRONK = {
    "seed": "pronk gives each group of environments its own. Use --seed.",
    "env_seed": "pronk gives each group of environments its own. Use --seed.",
    "batch_size": "pronk steps all the environments of a pool together. Leave it out.",
}
_OPTIONS_BESIDE_THE_CONFIG = (
    "from_pixels render_mode render_env_id render_width render_height render_camera_id"
)


def find_pool(name: str, kwargs: dict[str, Any]) -> Callable[..., Any]:
    """A vector callable for `envpool/ID`. `kwargs` are those that the user set."""
    load_opengl()
    try:
        import envpool
    except ImportError as error:
        raise ConfigError(f"{name} needs EnvPool ({error}). Run: pip install envpool") from None
    task, known = name.removeprefix(PREFIX), envpool.list_all_envs()
    if task not in known:
        hint = (close := nearest(task, known)) and PREFIX + close
        raise ConfigError(
            f"There is no environment {name!r}. {did_you_mean(hint)} "
            "envpool.list_all_envs() lists EnvPool's ids."
        )
    if fixed := kwargs.keys() & _SET_BY_PRONK.keys():
        key = min(fixed)
        raise ConfigError(f"env_kwargs cannot set {key} for {name}: {_SET_BY_PRONK[key]}")
    return functools.partial(_make_pool, task)


def _make_pool(task: str, /, num_envs: int, seed: int, **kwargs: Any) -> Any:
    import envpool

    try:
        known = {*envpool.make_spec(task).config._fields, *_OPTIONS_BESIDE_THE_CONFIG.split()}
    except (ImportError, OSError) as error:  # Some families need libraries of the system.
        raise ConfigError(f"{PREFIX}{task} cannot be built: {error}") from None
    if unknown := kwargs.keys() - known:
        known -= _SET_BY_PRONK.keys()
        raise ConfigError(
            f"env_kwargs cannot set {min(unknown)} for {PREFIX}{task}. "
            f"{did_you_mean(nearest(min(unknown), known))} "
            f"The choices are {', '.join(sorted(known))}."
        )
    options = {"num_threads": 1} | kwargs
    try:
        return _with_spaces(envpool.make_gymnasium(task, num_envs=num_envs, seed=seed, **options))
    except (TypeError, ValueError, AssertionError, RuntimeError) as error:
        if not kwargs.keys() - {"render_mode"}:
            raise
        raise ConfigError(
            f"env_kwargs does not fit {PREFIX}{task}: EnvPool refuses a value or its type among "
            f"{', '.join(kwargs)} ({str(error).splitlines()[0] if str(error) else 'no reason'})."
        ) from None


def _with_spaces(pool: Any) -> Any:
    """A pool builds its spaces when first asked, with warnings that a user cannot act on."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*precision lowered")
        _ = pool.observation_space, pool.action_space
    return pool


def is_pool(env: Any) -> bool:
    """This needs no import of EnvPool."""
    return any(kind.__name__ == "EnvPoolMixin" for kind in type(env).__mro__)


def require_one_player(pool: Any, name: str) -> None:
    if (players := pool.spec.config.max_num_players) > 1:
        raise ConfigError(
            f"{name} has {players} players, and pronk takes EnvPool's environments only if they "
            "have one. Use a PettingZoo version of the game, as in classic/connect_four-v3."
        )


def is_mujoco_pool(env: Any) -> bool:
    return any(kind.__module__.startswith("envpool.mujoco") for kind in type(env).__mro__)


def reseeded(env: Any, seed: int) -> Any:
    """Build a pool again if it has EnvPool's default seed, with which all groups would play the
    same episodes. A pool takes its seed only when it is built. Wrappers around it stay."""
    if not is_pool(env):
        inner = getattr(env, "__dict__", {}).get("env")
        if inner is not None and (new := reseeded(inner, seed)) is not inner:
            env.env = new
        return env
    config = env.spec.config
    if config.seed != _DEFAULT_SEED or config.env_seed:
        return env
    pool = type(env)(type(env.spec)(config._replace(seed=seed)))
    vars(pool).update({key: x for key, x in vars(env).items() if key.startswith("_render_")})
    return _with_spaces(pool)


@functools.cache
def load_opengl() -> str | None:
    """Let EnvPool's MuJoCo draw, or say why it cannot.

    EnvPool bundles its own copy of libEGL, while MuJoCo looks for the system's, finds no context
    there and ends the process. If the system's is loaded first, both use that one.
    """
    if sys.platform != "linux":
        return None
    loaded = [name for name in sys.modules if name.startswith("envpool.mujoco.")]
    if any(name.endswith("_envpool") for name in loaded):
        return "this process loaded it before OpenGL. Record the video with pronk eval --video"
    try:
        for library in "libEGL.so.1", "libOpenGL.so.0":
            ctypes.CDLL(library, ctypes.RTLD_GLOBAL)
    except OSError as error:
        return f"{error}. Install EGL, on Debian with: apt install libegl1 libopengl0 libegl-mesa0"
    return None


def render_pool(env: Any) -> Any:
    """Pictures [N, height, width, 3] of a pool, which may have wrappers, or None."""
    pool = env.unwrapped
    if pool.render_mode != "rgb_array":
        return None
    if is_mujoco_pool(pool) and (problem := load_opengl()):
        raise ConfigError(f"EnvPool's MuJoCo cannot draw: {problem}.")
    try:
        return env.render()
    except RuntimeError as error:
        raise ConfigError(f"EnvPool cannot draw this environment: {error}") from None
