"""Finding wrappers that keep running statistics, which no checkpoint would hold.

Gymnasium's are known by their types. For any other wrapper, its first calls are taped together
with the answers of the environment inside it, and then replayed to the wrapper alone.
"""

import contextlib
import copy
import types
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import gymnasium as gym
import numpy as np

TAPED_CALLS = 40
_CALLS_TO_FORGET = 3
_KNOWN = (
    gym.wrappers.NormalizeObservation,
    gym.wrappers.NormalizeReward,
    gym.wrappers.vector.NormalizeObservation,
    gym.wrappers.vector.NormalizeReward,
)
_LIBRARIES = "gymnasium", "pettingzoo", "pronk"
_METHODS = "reset", "step", "observe"
_LARGEST_ARRAY, _LONGEST_LIST, _DEEPEST = 2_000_000, 100_000, 3

State = dict[tuple[int, Any], tuple[dict[Any, Any], Any]]
"""For each numeric attribute, the table that holds it and a copy of its value."""


def known_keeper(envs: Iterable[Any]) -> str | None:
    """The name of one of Gymnasium's normalising wrappers in these environments, unless frozen."""
    for layer in (layer for env in envs for layer in _layers(env)):
        if isinstance(layer, _KNOWN) and layer.update_running_mean:
            return type(layer).__name__
        if isinstance(layer, gym.vector.AsyncVectorEnv):  # Its wrappers are in other processes.
            for name, attribute in ("Observation", "obs_rms"), ("Reward", "return_rms"):
                asked = (
                    layer.call("has_wrapper_attr", x) for x in (attribute, "update_running_mean")
                )
                if all(map(all, asked)) and any(layer.get_attr("update_running_mean")):
                    return f"Normalize{name}"
    return None


class Tapes:
    """Records the calls of these environments' wrappers during play, to replay them later."""

    def __init__(self, envs: Iterable[Any]) -> None:
        self._patches = contextlib.ExitStack()
        self._tapes = []
        for layer in (layer for env in envs for layer in _layers(env)):
            if _inner(layer) is not None and not isinstance(layer, _KNOWN) and _state(layer):
                with contextlib.suppress(AttributeError):  # A compiled class takes no patch.
                    self._tapes.append(_Tape(layer, self._patches))

    def __bool__(self) -> bool:
        return bool(self._tapes)

    def keeper(self) -> str | None:
        """The name of a wrapper that keeps statistics. The environments then need a reset."""
        with self._patches:
            for tape in self._tapes:
                with contextlib.suppress(Exception):
                    tape.add_reset()
        for tape in self._tapes:
            with contextlib.suppress(Exception):  # A wrapper that cannot be replayed is accepted.
                if tape.shows_statistics():
                    return type(tape.wrapper).__name__
        return None


class _Tape:
    def __init__(self, wrapper: Any, patches: contextlib.ExitStack) -> None:
        self.wrapper, self._first_state = wrapper, _state(wrapper)
        self._calls: deque[tuple[str, Any, list[Any]]] = deque()
        """Each call's method and arguments, and what the inner environment answered during it."""
        self._answers: list[Any] | None = None
        self._room = TAPED_CALLS
        patches.enter_context(_patched(wrapper, self._taping_call))
        patches.enter_context(_patched(_inner(wrapper), self._taping_answer))

    def add_reset(self) -> None:
        """A replay starts with a reset, which clears whatever belongs to one episode."""
        self._room = 1
        self.wrapper.reset()
        self._calls.rotate()

    def shows_statistics(self) -> bool:
        """Whether the same play gives other results later, because of numbers learned from it."""
        first, latest = self._first_state, _state(self.wrapper)
        try:
            fresh, learned = self._replay(first), _state(self.wrapper)
            if _same(self._replay(learned), fresh):
                return False
            if not _same(self._replay(first), fresh):
                return False  # It adds noise.
            counters = {key: x for key, x in first.items() if _is_whole(learned.get(key, x)[1])}
            if _same(self._replay(learned | counters), fresh):
                return False  # Only its counters matter, so it follows a schedule.
            self._replay(first, _altered)
            # A schedule in floats, or noise with a memory, does not depend on the data.
            return not _same(_values(_state(self.wrapper)), _values(learned))
        finally:
            self._restore(latest)

    def _replay(self, state: State, change: Callable[[Any], Any] = copy.deepcopy) -> list[Any]:
        """The observations and rewards that the wrapper makes of the tape, from this state."""
        self._restore(state)
        results, answers = [], deque[Any]()
        with _patched(_inner(self.wrapper), lambda *_: lambda *_, **__: change(answers.popleft())):
            for name, (args, kwargs), taped in self._calls:
                answers.clear()
                answers.extend(taped)
                result = getattr(self.wrapper, name)(*copy.deepcopy(args), **kwargs)
                if name != "observe" and isinstance(result, tuple):
                    result = result[: 1 if name == "reset" else 2]
                results.append(copy.deepcopy(result))
        # A last observation or action that a wrapper keeps across a reset is soon forgotten.
        return results[min(_CALLS_TO_FORGET, len(results) - 1) :]

    def _restore(self, state: State) -> None:
        for key, (table, _) in _state(self.wrapper).items():
            if key not in state:
                del table[key[1]]
        for (_, name), (table, value) in state.items():
            table[name] = copy.deepcopy(value)

    def _taping_call(self, name: str, method: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            if not self._room or self._answers is not None:
                return method(*args, **kwargs)
            self._room, self._answers = self._room - 1, []
            self._calls.append((name, copy.deepcopy((args, kwargs)), self._answers))
            try:
                return method(*args, **kwargs)
            finally:
                self._answers = None

        return call

    def _taping_answer(self, _: str, method: Callable[..., Any]) -> Callable[..., Any]:
        def answer(*args: Any, **kwargs: Any) -> Any:
            result = method(*args, **kwargs)
            if self._answers is not None:
                with contextlib.suppress(Exception):  # Info may hold what cannot be copied.
                    self._answers.append(copy.deepcopy(result))
            return result

        return answer


@contextlib.contextmanager
def _patched(env: Any, wrap: Callable[[str, Any], Any]) -> Iterator[None]:
    own = {name: vars(env).get(name) for name in _METHODS if hasattr(type(env), name)}
    for name in own:
        setattr(env, name, wrap(name, getattr(env, name)))
    try:
        yield
    finally:
        for name, method in own.items():
            setattr(env, name, method) if method else delattr(env, name)


def _inner(layer: Any) -> Any:
    table = getattr(layer, "__dict__", {})
    found = (table.get(name) for name in ("env", "aec_env", "venv"))
    return next((x for x in found if hasattr(x, "step") and hasattr(x, "__dict__")), None)


def _layers(env: Any) -> Iterator[Any]:
    """From the outermost wrapper inwards, and on into the first member of a SyncVectorEnv."""
    seen = set()
    while env is not None and id(env) not in seen:
        seen.add(id(env))
        yield env
        env = env.envs[0] if isinstance(env, gym.vector.SyncVectorEnv) else _inner(env)


def _state(wrapper: Any) -> State:
    """The wrapper's numeric attributes, and those of the objects that it holds."""
    state: State = {}

    def gather(table: dict[Any, Any], depth: int) -> None:
        for name, value in table.items():
            value = value.__self__ if isinstance(value, types.MethodType) else value
            if _is_numeric(value):
                state[id(table), name] = table, copy.deepcopy(value)
            elif depth < _DEEPEST and isinstance(value, dict) and len(value) <= _LONGEST_LIST:
                gather(value, depth + 1)
            elif depth < _DEEPEST and _is_helper(value):
                gather(vars(value), depth + 1)

    if type(wrapper).__module__.partition(".")[0] not in _LIBRARIES:
        gather(vars(wrapper), 0)
    elif func := vars(wrapper).get("func"):  # A library's wrapper may call a user's object.
        gather({"func": func}, 0)
    return state


def _is_helper(value: Any) -> bool:
    shared = type | types.ModuleType | gym.Space | gym.envs.registration.EnvSpec  # pyright: ignore
    is_env = hasattr(value, "step") and hasattr(value, "reset")
    return hasattr(value, "__dict__") and not is_env and not isinstance(value, shared)


def _is_numeric(value: Any) -> bool:
    """None is taken for numeric, since statistics often start as None."""
    if isinstance(value, list | tuple | deque):
        return len(value) <= _LONGEST_LIST and all(map(_is_numeric, value))
    if isinstance(value, np.ndarray):
        return value.dtype.kind in "biuf" and value.size <= _LARGEST_ARRAY
    if type(value).__name__ == "Tensor":
        return value.is_leaf and value.numel() <= _LARGEST_ARRAY
    return value is None or isinstance(value, int | float | np.number | np.bool_)


def _is_whole(value: Any) -> bool:
    return isinstance(value, int) or getattr(getattr(value, "dtype", 0), "kind", "f") in "biu"


def _values(state: State) -> list[Any]:
    return [value for _, value in state.values()]


def _altered(value: Any) -> Any:
    """Other data of the same form. Flags stay as they are."""
    if isinstance(value, dict):
        return {key: _altered(part) for key, part in value.items()}
    if type(value) in (tuple, list):
        return type(value)(map(_altered, value))
    dtype = np.dtype(type(value)) if type(value) in (int, float) else getattr(value, "dtype", None)
    kind = getattr(dtype, "kind", "")
    if kind == "f":
        return value * 2 + 1
    return value // 2 if kind in ("i", "u") else copy.deepcopy(value)


def _same(first: Any, second: Any) -> bool:
    if isinstance(first, dict) and isinstance(second, dict):
        return _same([*first.values()], [*second.values()])
    if isinstance(first, list | tuple | deque) and isinstance(second, list | tuple | deque):
        return len(first) == len(second) and all(map(_same, first, second))
    first, second = np.asarray(first), np.asarray(second)
    return np.array_equal(first, second, equal_nan=first.dtype.kind == second.dtype.kind == "f")
