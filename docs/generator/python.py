"""The page of Python's public names, from their signatures and docstrings."""

from collections.abc import Iterator

import griffe

from .source import definition, docstring

_UNROLLS = "observations next_observations actions rewards terminated truncated ends live log_probs"
_MINIBATCH = "steps observations masks actions distribution log_probs entropies values"
_ALGORITHM = "model settings entropy_weight update predict estimate rewards standardised"

# Under each heading: a name, its file, and its public members. Other members serve pronk itself.
PUBLIC: dict[str, list[tuple[str, str, str]]] = {
    "pronk.launch": [
        ("train", "launch/api.py", ""),
        ("resume", "launch/api.py", ""),
        ("evaluate", "launch/api.py", ""),
        ("export_onnx", "launch/api.py", ""),
        ("sweep", "launch/api.py", ""),
        ("Config", "config/settings.py", ""),
        ("ConfigError", "system/errors.py", ""),
        ("RunError", "system/errors.py", ""),
    ],
    "pronk.policy": [
        ("load_policy", "policy/saved.py", ""),
        ("Policy", "policy/saved.py", "reset act act_batch probabilities value"),
        ("Memory", "policy/memory.py", "state_size outputs step unroll"),
        ("Distribution", "policy/distribution.py", "outputs_each numbers continuous greedy"),
    ],
    "pronk.learner": [
        (
            "Algorithm",
            "learner/algorithms/base.py",
            f"{_ALGORITHM} minibatches frozen with_extra_loss descend report",
        ),
        ("PPO", "learner/algorithms/ppo.py", "update loss"),
        ("OffPolicy", "learner/algorithms/off_policy.py", "noises step policy_outputs flat_inputs"),
        ("SAC", "learner/algorithms/sac.py", "step loss"),
    ],
    "Objects that pronk passes to your code": [
        ("Control", "launch/run/control.py", "save stop log set call_envs"),
        ("Unrolls", "learner/data/unrolls.py", f"{_UNROLLS} with_rewards"),
        ("Prediction", "learner/data/passes.py", "log_probs values next_values"),
        ("Estimates", "learner/algorithms/base.py", "advantages value_targets log_ratios"),
        (
            "Minibatch",
            "learner/data/passes.py",
            f"{_MINIBATCH} normalised_values features advantages",
        ),
        ("Targets", "learner/algorithms/ppo.py", "log_p lag_log_ratios advantages values live"),
        (
            "Transitions",
            "learner/data/transitions.py",
            "observations discrete continuous returns discounts next_observations live masks "
            "next_masks next_mask_known noise",
        ),
    ],
}
_WIDTH = 80


def page() -> Iterator[str]:
    yield "# Python"
    yield (
        "These names keep working in later releases, as do the flags, the settings and the "
        "summary's keys. Every other module may change. docs/steering.md and docs/parts.md show "
        "them in use."
    )
    for heading, entries in PUBLIC.items():
        yield f"## {heading}"
        for name, file, members in entries:
            defined = definition(file, name)
            yield f"### `{name}`"
            yield _signature(defined)
            yield _required_docstring(defined)
            yield from _members([defined[member] for member in members.split()])


def _members(members: list[griffe.Object]) -> Iterator[str]:
    attributes = (x for x in members if not x.is_function)
    yield "\n".join(f"- `{x.name}`: {' '.join(_required_docstring(x).split())}" for x in attributes)
    for method in (x for x in members if x.is_function):
        yield f"#### `{method.parent.name}.{method.name}`"
        yield _signature(method)
        yield _required_docstring(method)


def _required_docstring(defined: griffe.Object) -> str:
    if not (text := docstring(defined)):
        raise ValueError(f"{defined.path} is public, but has no docstring. Write one.")
    return text


def _signature(defined: griffe.Object) -> str:
    if not isinstance(defined, griffe.Function):
        return ""
    words, has_star = [], False
    for parameter in defined.parameters:
        kind = parameter.kind and parameter.kind.name
        if kind == "keyword_only" and not has_star:
            words.append("*")
        has_star |= kind in ("keyword_only", "var_positional")
        stars = {"var_positional": "*", "var_keyword": "**"}.get(kind or "", "")
        default = "" if stars or parameter.default is None else f" = {parameter.default}"
        if parameter.name != "self":
            words.append(f"{stars}{parameter.name}: {parameter.annotation}{default}")
    text = f"{defined.name}({', '.join(words)}) -> {defined.returns}"
    if len(text) > _WIDTH:
        lines = "".join(f"    {word},\n" for word in words)
        text = f"{defined.name}(\n{lines}) -> {defined.returns}"
    return f"```py\n{text}\n```"
