"""Finding the secrets among an environment's arguments, and putting a marker in their place."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from ..system.errors import MARKER, hide
from .account_key import account_key, keyed_digest
from .values import keywords, split_at_commas

REFERENCE = re.compile(r"env:([A-Za-z_]\w*)", re.ASCII)
"""A whole value of this form stands for an environment variable, and is itself no secret."""

HIDDEN = re.compile(r"<secret(?::(?P<account>[0-9a-f]{4})(?P<value>[0-9a-f]{8}))?>")
"""What stands for a secret. That of a whole value says whose key hid it, and which value it was."""

# Under these names, a value may well be a coin, a move or a mode.
_AMBIGUOUS_NAMES = {"token", "secret", "pass", "auth", "cookie", "cookies", "bearer"}
_PLAIN_WORD = re.compile(r"[A-Z][A-Z0-9]{0,5}([/-][A-Z]{1,6})?|[A-Za-z][a-z]{0,7}")
_SECRET_WORD = re.compile(
    r"\w*(password|passwd|passphrase|passcode|secret|token|apikey|accesskey|secretkey|privatekey)"
    r"|passwords|secrets|apikeys|credentials?|creds|authori[sz]ation|o?auth|bearer|cookies?|jwt"
)
_SECRET_LAST_WORDS = {"pass", "pwd", "pw"}
_KINDS_OF_KEY = {
    "api",
    "access",
    "private",
    "licence",
    "license",
    "client",
    "app",
    "subscription",
    "signing",
    "encryption",
    "ssh",
    "account",
    "master",
    "consumer",
    "service",
    "activation",
}
_KINDS_OF_TEXT_TOKEN = {
    "pad",
    "eos",
    "bos",
    "unk",
    "sep",
    "cls",
    "mask",
    "start",
    "end",
    "stop",
    "per",
}
_ABOUT_A_SECRET = {
    "file",
    "path",
    "dir",
    "env",
    "var",
    "name",
    "id",
    "ids",
    "length",
    "len",
    "size",
    "count",
    "limit",
    "budget",
    "type",
    "mode",
    "method",
    "url",
    "uri",
    "endpoint",
    "user",
    "username",
}
_PERHAPS_SECRET = {"key", "keys", "tokens", "sig", "signature", "pat", "code", "session"}
_SECRET_IN_A_QUERY = {"key", "sig", "signature", "appid"}
_NOTHING = {"", "none", "null", "true", "false"}

# In each pattern, the group named `secret` is the piece that is replaced.
_SHAPES = [
    re.compile(pattern)
    for pattern in (
        r"(?s)(?P<secret>-----BEGIN [A-Z ]*PRIVATE KEY.*?(-----END [A-Z ]*-----|\Z))",
        # A password in a URL may hold any character, but a port and a path are not a password.
        r"://[^\s/:?#\[]*:(?!\d+[/?#,])(?P<secret>(?:(?!://|[?&]\w+=)\S)+)@",
        r"\b(?:https?|wss?)://(?P<secret>[^\s/:@?#]+):?@",
        r"://(?P<secret>[\w-]{16,}):?@",
        r"^[\w.-]+:(?!//)(?P<secret>\S+)@(?!sha256:)[\w.\[(-]",
        r"(?i)^jdbc:oracle:\w+:\w+/(?P<secret>[^\s@]+)@",
        r"(?i)\bbearer +(?P<secret>[\w.~+/=-]{8,})",
        r"(?i)authorization['\"]? *[:=] *['\"]?[a-z]+ +(?P<secret>[\w.~+/=-]+)",
        r"(?<![\w-])(?P<secret>(?:sk-|[sr]k_(?:live|test)_|gh[pousr]_|github_pat_|glpat-|xox[a-z]-"
        r"|pypi-|wandb_v1_|ya29\.)(?=[\w-]*[\dA-Z])[\w-]{16,})",
        r"\b(?P<secret>(?:hf|npm|gsk)_[A-Za-z0-9]{30,}|A[KS]IA[A-Z0-9]{16}\b|AIza[\w-]{30,})",
        r"(?<![\w-])(?P<secret>eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*)",
        r"(?:hooks\.slack\.com/services|discord(?:app)?\.com/api/webhooks)/(?P<secret>[\w/-]+)",
        r"(?:api\.telegram\.org/bot|infura\.io/(?:ws/)?v3/|alchemy\.com/v2/)(?P<secret>[\w:-]+)",
    )
]
_LABEL = re.compile(
    r"""(?<![\w.-])(?:(?P<flag>--[\w-]+)\ +(?!-)|(?P<name>[\w.-]+)(?:["']?\ *=|["']:|:\ )\ *)"""
)
_LABELLED = re.compile(
    r""""([^"]*)"|'([^']*)'|\{([^}]*)\}|((?i:(?:bearer|basic|token)\ +)?[^\s&;]+)"""
)


def redacted(value: Any, name: str = "") -> Any:
    """A copy of a plain value, called `name`, with a marker for each secret in it.

    From then on, this process also keeps those secrets out of its messages.
    """
    if names_a_secret(name) and not (is_ambiguous(name) and _is_plain(value)):
        return _all_hidden(value, name)
    if isinstance(value, Mapping):
        return {key: redacted(x, key if isinstance(key, str) else "") for key, x in value.items()}
    if isinstance(value, list | tuple | set):
        return _same_kind(value, _redacted_items(list(value), name))
    if isinstance(value, bytes):
        return redacted(value.decode("latin-1"), name).encode("latin-1")
    if not isinstance(value, str) or REFERENCE.fullmatch(value):
        return value
    return _hidden_whole(value) if _seems_a_key(name, value) else _redacted_text(value)


def with_arguments(wrapper: str, change: Callable[[Any, str], Any]) -> str:
    """A wrapper's text after `change(value, name)` of each argument. The rest stays as typed."""
    head, _, rest = wrapper.partition("(")
    parts = split_at_commas(rest.removesuffix(")"))
    changed = [_with_argument(part, change) for part in parts]
    return wrapper if changed == parts else f"{head}({', '.join(changed)})"


def _with_argument(part: str, change: Callable[[Any, str], Any]) -> str:
    try:
        ((name, value),) = keywords(part).items()
    except ValueError:  # Building the wrapper reports it, and must not show a secret then.
        return _redacted_text(part) if change is redacted else part
    return part if (new := change(value, name)) == value else f"{name}={new!r}"


def _words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]


def names_a_secret(name: str) -> bool:
    words = _words(name)
    if not words or words[-1] in _ABOUT_A_SECRET:
        return False
    return words[-1] in _SECRET_LAST_WORDS or any(
        (word in ("key", "keys") and before in _KINDS_OF_KEY)
        or (
            _SECRET_WORD.fullmatch(word)
            and not (word == "token" and before in _KINDS_OF_TEXT_TOKEN)
        )
        for before, word in zip(["", *words], words, strict=False)
    )


def is_ambiguous(name: str) -> bool:
    """Whether a value of this name may say what the task is, and not only who may run it."""
    return name.lower() in _AMBIGUOUS_NAMES or not names_a_secret(name)


def _is_plain(value: Any) -> bool:
    items = value if isinstance(value, list | tuple | set) else [value]
    return all(isinstance(x, str) and _PLAIN_WORD.fullmatch(x) for x in items)


def _seems_a_key(name: str, text: str) -> bool:
    """A name such as `key` says little, so the text must also look randomly made."""
    if _PERHAPS_SECRET.isdisjoint(_words(name)[-1:]) or not re.fullmatch(r"[\w+/=.:-]{12,}", text):
        return False
    return len(re.findall(r"\d(?=[A-Za-z])|[a-z](?=[A-Z])|\d{4}", text)) >= 3 or (
        len(text) >= 16 and text.isalnum() and not text.isalpha()
    )


def _all_hidden(value: Any, name: str) -> Any:
    """Switches and small numbers stay, since `use_token=True` and `n_secret=3` are no secrets."""
    if isinstance(value, Mapping):
        return {key: _all_hidden(x, name) for key, x in value.items()}
    if isinstance(value, list | tuple | set):
        return _same_kind(value, [_all_hidden(x, name) for x in value])
    if isinstance(value, bytes):
        return _all_hidden(value.decode("latin-1"), name).encode("latin-1")
    if isinstance(value, str):
        return _hidden_whole(value)
    words = _words(name)
    is_a_pin = isinstance(value, int) and abs(value) >= 1000 and words[0] not in ("n", "num", "max")
    if is_a_pin and (words[-1] == "key" or names_a_secret(words[-1])):
        return _hidden_whole(str(value))
    return value


def _hidden_whole(text: str) -> str:
    """The digest is keyed, since a plain one would give a weak password away."""
    if (shown := _hidden(text)) == text or not (key := account_key(create=True)):
        return shown
    return f"<secret:{keyed_digest(key, '')[:4]}{keyed_digest(key, text)[:8]}>"


def _hidden(text: str) -> str:
    if text.lower() in _NOTHING or REFERENCE.fullmatch(text) or HIDDEN.fullmatch(text):
        return text
    hide(text)
    hide(re.sub(r"(?i)^(bearer|basic|token) +", "", text))
    return MARKER


def _redacted_items(items: list[Any], name: str) -> list[Any]:
    """An item may be named by the one before, as in a command line or a list of header pairs."""
    found = []
    for before, item in zip(["", *items], items, strict=False):
        if isinstance(item, list | tuple) and len(item) == 2 and isinstance(item[0], str):
            found.append(_same_kind(item, [redacted(item[0]), redacted(item[1], item[0])]))
        else:
            is_flag = isinstance(before, str) and re.fullmatch(r"--?[\w-]+", before)
            found.append(redacted(item, before if is_flag else name))
    return found


def _same_kind(model: Any, items: list[Any]) -> Any:
    return items if isinstance(model, list) else set(items) if isinstance(model, set) else (*items,)


def _redacted_text(text: str) -> str:
    for shape in _SHAPES:
        for found in reversed(list(shape.finditer(text))):
            text = _with_marker(text, *found.span("secret"))
    for label in reversed(list(_LABEL.finditer(text))):
        name = label["flag"] or label["name"]
        last_word, in_query = _words(name)[-1:], text.endswith(("?", "&"), 0, label.start())
        surely = names_a_secret(name) or (in_query and not _SECRET_IN_A_QUERY.isdisjoint(last_word))
        if not surely and _PERHAPS_SECRET.isdisjoint(last_word):
            continue
        if not (found := _LABELLED.match(text, label.end())):
            continue
        value = found[found.lastindex or 0]
        if not HIDDEN.search(value) and (surely or _seems_a_key(name, value)):
            text = _with_marker(text, *found.span(found.lastindex or 0))
    return text


def _with_marker(text: str, start: int, end: int) -> str:
    return text[:start] + _hidden(text[start:end]) + text[end:]
