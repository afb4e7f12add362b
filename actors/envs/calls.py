"""Calling a method of a user's environment, as a callback's `call_envs` asks."""

import ast
import traceback
from typing import Any

from gymnasium.vector import VectorEnv

from ...protocol.wire.messages import Call
from ...system.errors import CallError, did_you_mean, nearest


def call_env(env: Any, call: Call) -> None:
    """The outermost wrapper that has the method gets the call."""
    layers: list[Any] = [env]
    while hasattr(inner := getattr(layers[-1], "__dict__", {}).get("env"), "step"):
        layers.append(inner)
    layers.append(getattr(env, "unwrapped", env))
    found = (getattr(x, call.method) for x in layers if call.method in dir(x))
    method = next(filter(callable, found), None)
    inside = isinstance(layers[-1], VectorEnv) and hasattr(layers[-1], "call")
    if call.method.startswith("_") or not (method or inside):
        names = [name for layer in layers for name in dir(layer) if not name.startswith("_")]
        hint = did_you_mean(nearest(call.method, names), "Name a public method.")
        raise CallError(
            f"call_envs names {call.method!r}, which is no method of the environment. {hint}",
            call.method,
        )
    try:
        arguments = ast.literal_eval(call.arguments)
        if method:
            method(*arguments)
        else:
            env.unwrapped.call(call.method, *arguments)
    except Exception as error:
        traceback.print_exc()
        raise CallError(
            f"call_envs called {call.method}{call.arguments:.80}, which raised "
            f"{type(error).__name__}: {error!s:.300}. Fix the call or the method.",
            call.method,
        ) from None
