"""Building one environment from the settings."""

import inspect
from collections.abc import Callable
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from ...protocol.config.resolved import EnvSettings
from ...protocol.config.values import keywords
from ...protocol.errors import ConfigError, nearest
from ...protocol.system.imports import PICKLED, import_callable, import_module, require_importable

EnvFactory = Callable[..., Any]
OLD_API = (
    "The environment follows the old Gym API ({}). Port it to Gymnasium: reset(*, seed=None, "
    "options=None) returns (observation, info), and step returns (observation, reward, "
    "terminated, truncated, info). shimmy's GymV21CompatibilityV0 wrapper also does it."
)


def find_env(name: str) -> EnvSpec | EnvFactory:
    """Resolve a Gymnasium id, `module:Id` or `module:callable`."""
    if name in PICKLED:
        return import_callable(name)
    require_importable(name, "this command")
    module, _, rest = name.rpartition(":")
    if module and hasattr(import_module(module), rest.partition(".")[0]):
        return import_callable(name)
    if rest not in gym.registry and not module:
        import ale_py

        gym.register_envs(ale_py)
    versions = [spec for spec in gym.registry.values() if spec.id.rpartition("-v")[0] == rest]
    if rest in gym.registry or versions:
        return gym.registry.get(rest) or max(versions, key=lambda spec: spec.version or 0)
    own = [f"{module}:{word}" for word in dir(import_module(module))] if module else []
    ids = [f"{module}:{known}" if module else known for known in gym.registry]
    raise ConfigError(
        f"There is no environment {name!r}. Did you mean {nearest(name, own + ids)!r}? "
        "Name your own as module:Id or module:callable."
    )


def make_env(
    settings: EnvSettings, source: EnvSpec | EnvFactory, num_envs: int = 1, *, render: bool = False
) -> Any:
    """An environment with its wrappers, or a vector environment if the user's code makes one."""
    kwargs = dict(settings.env_kwargs)
    if isinstance(source, EnvSpec):
        kwargs |= {"render_mode": "rgb_array"} if render else {}
        try:
            env: Any = gym.make(source, disable_env_checker=True, **kwargs)
        except (gym.error.DependencyNotInstalled, gym.error.DeprecatedEnv) as error:
            raise ConfigError(f"{settings.env} cannot be built: {error}") from None
        except TypeError as error:
            if "unexpected keyword argument" not in str(error) or not kwargs:
                raise
            raise ConfigError(f"env_kwargs does not fit {settings.env}: {error}") from None
    else:
        if takes(source, "num_envs"):
            kwargs.setdefault("num_envs", num_envs)
        if render and takes(source, "render_mode"):
            kwargs["render_mode"] = "rgb_array"
        env = _call(source, f"{settings.env} with env_kwargs {settings.env_kwargs}", **kwargs)
    if not (hasattr(env, "step") and hasattr(env, "reset")):
        raise ConfigError(f"{settings.env} gave {env!r:.60}. It must return an environment.")
    try:
        return _wrapped(env, settings)
    except BaseException:
        close_env(env)
        raise


def close_env(env: Any) -> None:
    if hasattr(env, "close"):
        env.close()


def takes(function: Callable[..., Any], name: str) -> bool:
    try:
        return name in inspect.signature(function).parameters
    except (TypeError, ValueError):
        return False


def _wrapped(env: Any, settings: EnvSettings) -> Any:
    if not _accepts(env.reset, seed=0):
        raise ConfigError(OLD_API.format("reset takes no seed"))
    for text in settings.wrappers:
        name, _, arguments = text.partition("(")
        name = name.strip() if ":" in name else f"gymnasium.wrappers:{name.strip()}"
        try:
            kwargs = keywords(arguments.removesuffix(")"))
        except ValueError as error:
            raise ConfigError(f"In the wrapper {text}, {error}.") from None
        env = _call(import_callable(name), f"The wrapper {text}", env, **kwargs)
    if settings.frame_stack and settings.frame_stack > 1:
        if isinstance(env, gym.vector.VectorEnv):
            raise ConfigError("frame_stack cannot wrap a vector environment. Stack inside it.")
        env = gym.wrappers.FrameStackObservation(env, settings.frame_stack)
    return env


def _call(function: Callable[..., Any], what: str, *args: Any, **kwargs: Any) -> Any:
    if not _accepts(function, *args, **kwargs):
        raise ConfigError(f"{what} cannot be called: it takes {inspect.signature(function)}.")
    return function(*args, **kwargs)


def _accepts(function: Callable[..., Any], *args: Any, **kwargs: Any) -> bool:
    try:
        inspect.signature(function).bind(*args, **kwargs)
    except TypeError:
        return False
    except ValueError:  # Compiled code may have no signature.
        pass
    return True
