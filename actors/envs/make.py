"""Building one environment from the settings."""

import contextlib
import functools
import inspect
import sys
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, load_env_creator

from ...config.resolved import EnvSettings
from ...config.values import keywords
from ...protocol.wire.messages import Call
from ...system.errors import ConfigError, did_you_mean, nearest
from ...system.imports import PICKLED, UNNAMED, find_spec, import_callable, import_module
from ...system.trust import Trust
from .calls import call_env
from .index import claim_index
from .pools import PREFIX, find_pool, is_pool, load_opengl, reseeded

EnvFactory = Callable[..., Any]
_CLAIMS: dict[int, contextlib.ExitStack] = {}  # each live environment's hold on its `env_index`
_SPARES: dict[str, Any] = {}
# An id's vector implementation is used from this size on. Below it, the learner is the limit.
_LEAST_FOR_A_TWIN = 32
_PETTINGZOO_FAMILIES = ("classic/", "butterfly/", "sisl/", "atari/")
OLD_API = (
    "The environment follows the old Gym API ({}). Port it to Gymnasium: reset(*, seed=None, "
    "options=None) returns (observation, info), and step returns (observation, reward, "
    "terminated, truncated, info). shimmy's GymV21CompatibilityV0 wrapper also does it."
)


def find_env(name: str, kwargs: dict[str, Any] | None = None) -> EnvSpec | EnvFactory:
    """Resolve a Gymnasium, PettingZoo or EnvPool id, `module:Id` or `module:callable`."""
    if name.startswith(PREFIX):
        return find_pool(name, kwargs or {})
    if name in PICKLED or name.startswith((UNNAMED, "__main__:")):
        return import_callable(name)
    module, _, rest = name.rpartition(":")
    if module and hasattr(import_module(module), rest.partition(".")[0]):
        return import_callable(name)
    if spec := find_spec(gym.registry, rest):
        return spec
    if not module and not rest.startswith(_PETTINGZOO_FAMILIES):
        import ale_py

        gym.register_envs(ale_py)
    if spec := find_spec(gym.registry, rest):
        return spec
    known = [*gym.registry]
    try:
        import pettingzoo
    except ImportError:
        if rest.startswith(_PETTINGZOO_FAMILIES):
            raise ConfigError(f"{name} needs PettingZoo. Run: pip install pettingzoo") from None
    else:
        for kind in "parallel", "aec":
            with contextlib.suppress(Exception):  # Its errors have no stable public base.
                return functools.partial(_make_pettingzoo, kind, pettingzoo.spec(kind, rest))
        known += getattr(pettingzoo, "aec_registry", ())
    own = dir(import_module(module)) if module else []
    hint = (close := nearest(rest, own + known)) and name.removesuffix(rest) + close
    raise ConfigError(
        f"There is no environment {name!r}. {did_you_mean(hint)} "
        "Name your own as module:Id or module:callable."
    )


def _make_pettingzoo(kind: Any, spec: Any, /, **kwargs: Any) -> Any:
    import pettingzoo

    try:
        return pettingzoo.make(kind, spec, **kwargs)
    except TypeError as error:
        if "unexpected keyword argument" not in str(error) or not kwargs:
            raise
        raise ConfigError(f"env_kwargs does not fit {spec.id}: {error}") from None
    except Exception as error:
        if not isinstance(error.__cause__, ImportError):
            raise
        raise ConfigError(f"{spec.id} cannot be built: {error.__cause__}. {error}") from None


def make_env(
    settings: EnvSettings,
    source: EnvSpec | EnvFactory,
    num_envs: int = 1,
    *,
    seed: int = 0,
    render: bool = False,
    calls: Sequence[Call] = (),
    finish: Callable[[Any], Any] = lambda env: env,
) -> Any:
    """An environment with its wrappers, or a vector environment if the user's code makes one.

    `seed` is for a vector environment that takes one when it is built. `finish` adds the
    outermost wrappers.
    """
    if (spare := _SPARES.pop(settings.env, None)) is not None:
        fixed = not takes(_constructor(source), "num_envs") or "num_envs" in settings.env_kwargs
        if fixed or getattr(spare, "num_envs", num_envs) == num_envs:
            for call in calls:
                call_env(spare, call)
            return spare
        close_env(spare)
    with contextlib.ExitStack() as undo:
        kwargs = dict(settings.env_kwargs)
        if "env_index" not in kwargs and takes(_constructor(source), "env_index"):
            kwargs["env_index"] = undo.enter_context(claim_index())
        env = _bare_env(settings, source, kwargs, num_envs, seed, render)
        claims = undo.pop_all()
    try:
        env = finish(_wrapped(env, settings))
        if calls:
            # A called method may need a reset first. The group resets again afterwards.
            env.reset()
        for call in calls:
            call_env(env, call)
    except BaseException:
        with claims:
            close_env(env)
        raise
    _CLAIMS[id(env)] = claims
    return env


def vector_twin(settings: EnvSettings, source: EnvSpec | EnvFactory, size: int) -> Any:
    """An id's own vector implementation, where it is faster and nothing needs the single ones."""
    plain = not (settings.wrappers or settings.info or (settings.frame_stack or 1) > 1)
    plain = plain and settings.env not in _SPARES
    if not (plain and isinstance(source, EnvSpec) and size >= _LEAST_FOR_A_TWIN):
        return None
    if settings.env_kwargs.keys() & inspect.signature(gym.make).parameters.keys():
        return None  # `gym.make` has its own reading of these, such as of a time limit of -1.
    single = _constructor(source)
    if not (source.vector_entry_point and isinstance(single, type)) or takes(single, "env_index"):
        return None
    if any(not name.startswith("_") for name in set(dir(single)) - set(dir(gym.Env))):
        # The vector implementation may lack `action_masks`, or a method that a callback calls.
        return None
    with contextlib.suppress(TypeError, gym.error.Error):  # It may take fewer arguments.
        return gym.make_vec(source, size, "vector_entry_point", **settings.env_kwargs)


def _constructor(source: EnvSpec | EnvFactory) -> Any:
    creator = source.entry_point if isinstance(source, EnvSpec) else source
    with contextlib.suppress(gym.error.Error, ImportError):  # `gym.make` then says what is wrong.
        return load_env_creator(creator) if isinstance(creator, str) else creator


def _bare_env(
    settings: EnvSettings,
    source: EnvSpec | EnvFactory,
    kwargs: dict[str, Any],
    num_envs: int,
    seed: int,
    render: bool,
) -> Any:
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
        env = _from_callable(settings, source, kwargs, seed, render)
    if not (hasattr(env, "step") and hasattr(env, "reset")):
        raise ConfigError(f"{settings.env} gave {env!r:.60}. It must return an environment.")
    return env


def _from_callable(
    settings: EnvSettings, source: EnvFactory, kwargs: dict[str, Any], seed: int, render: bool
) -> Any:
    """Only a vector environment gets the seed. A single one's may mean something else, such as
    which maze it is, and `reset` seeds its episodes."""

    def build(**more: Any) -> Any:
        if render:  # PettingZoo's own callables take it only as one of **kwargs.
            with contextlib.suppress(TypeError):
                return source(**kwargs | more | {"render_mode": "rgb_array"})
        what = f"{settings.env} with env_kwargs {settings.env_kwargs}"
        return _call(source, what, **kwargs | more)

    if "envpool" in sys.modules:
        load_opengl()
    if "seed" in kwargs or not takes(source, "seed"):
        return reseeded(build(), seed)
    if isinstance(source, type):
        known = issubclass(source, gym.vector.VectorEnv)
    else:  # A function that cannot do without a seed gets one, whatever it returns.
        known = takes(source, "num_envs") or not _accepts(source, **kwargs)
    if not known:
        if not isinstance(env := build(), gym.vector.VectorEnv):
            return env
        env.close()
    return build(seed=seed)


def keep_for_later(name: str, env: Any) -> None:
    """Have `close_env` pass over it, and the next `make_env` of that name return it."""
    _SPARES[name] = env


def close_spares() -> None:
    while _SPARES:
        close_env(_SPARES.popitem()[1])


def close_env(env: Any) -> None:
    if any(env is spare for spare in _SPARES.values()):
        return
    with _CLAIMS.pop(id(env), contextlib.nullcontext()):
        if hasattr(env, "close"):
            env.close()


def check_stored(settings: EnvSettings, trust: Trust) -> None:
    """Refuse an environment or a wrapper that a stored run may not name."""
    for task in settings.tasks:
        trust.check_environment(task, settings.env_kwargs)
    trust.check_parts(filter(None, [settings.goal_reward]))
    for name, text in zip(settings.wrapper_names, settings.wrappers, strict=True):
        trust.check_environment(name, _wrapper_arguments(text))


def has_agents(env: Any) -> bool:
    """PettingZoo's spaces are methods. This needs no import of it."""
    return callable(getattr(env, "observation_space", None))


def takes(function: Callable[..., Any], name: str) -> bool:
    try:
        return name in inspect.signature(function).parameters
    except (TypeError, ValueError):
        return False


def _wrapped(env: Any, settings: EnvSettings) -> Any:
    if not _accepts(env.reset, seed=0):
        raise ConfigError(OLD_API.format("reset takes no seed"))
    for name, text in zip(settings.wrapper_names, settings.wrappers, strict=True):
        wrapper = import_callable(name)
        if is_pool(env) and isinstance(wrapper, type) and issubclass(wrapper, gym.Wrapper):
            raise ConfigError(
                f"The wrapper {text} is for a single environment, but {settings.env} is a vector "
                "environment. Name a vector wrapper, such as gymnasium.wrappers.vector:ClipReward."
            )
        env = _call(wrapper, f"The wrapper {text}", env, **_wrapper_arguments(text))
    if isinstance(env, gym.vector.VectorEnv) or has_agents(env):
        return env  # Their groups stack the frames.
    if settings.frame_stack and settings.frame_stack > 1:
        env = gym.wrappers.FrameStackObservation(env, settings.frame_stack)
    return env


def _wrapper_arguments(text: str) -> dict[str, Any]:
    try:
        return keywords(text.partition("(")[2].removesuffix(")"))
    except ValueError as error:
        raise ConfigError(f"In the wrapper {text}, {error}.") from None


def _call(function: Callable[..., Any], what: str, /, *args: Any, **kwargs: Any) -> Any:
    if not _accepts(function, *args, **kwargs):
        raise ConfigError(f"{what} cannot be called: it takes {inspect.signature(function)}.")
    return function(*args, **kwargs)


def _accepts(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> bool:
    try:
        inspect.signature(function).bind(*args, **kwargs)
    except TypeError:
        return False
    except ValueError:  # Compiled code may have no signature.
        pass
    return True
