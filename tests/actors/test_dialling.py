"""The lines of simulators that dial in, and the guards of their port."""

import base64
import contextlib
import json
import random
import threading

import numpy as np
import pytest
from dialling import GREETING, Caller, free_port
from gymnasium import spaces
from parts import Rig
from pronk.actors.dialling import port as ports
from pronk.actors.dialling.envs import Answer, Greeting, environment_of
from pronk.actors.dialling.link import DEEPEST, MOST_FIRST_LINE_BYTES, parsed
from pronk.actors.dialling.spaces import built, value_of
from pronk.actors.envs.group import Departed
from pronk.launch import ConfigError
from pronk.protocol.wire.unroll import FILLER, RESET, RETURN, TERMINATED, TRUNCATED

BOX = {"type": "Box", "shape": [2, 2], "low": [None, 0], "high": 1}
LEAVES = [
    BOX,
    {"type": "Box", "shape": [4], "dtype": "uint8"},
    {"type": "Discrete", "n": 3, "start": -1},
    {"type": "MultiDiscrete", "nvec": [2, 3]},
    {"type": "MultiBinary", "n": 3},
    {"type": "Text", "max_length": 5},
    {"type": "Sequence", "space": BOX},
    {"type": "Graph", "node_space": BOX, "edge_space": {"type": "Discrete", "n": 2}},
]
ODD = [None, True, -1, 0.5, 1e300, 2**70, "", "AA==", [], [[]], [1, [2]], {}, {"type": "Box"}]


@pytest.fixture
def port():
    with ports.closing_ports():
        yield ports.port_of(f"socket/127.0.0.1:{free_port()}")


def random_space(rng, depth=0):
    if depth == 2 or rng.random() < 0.5:
        return rng.choice(LEAVES)
    parts = [random_space(rng, depth + 1) for _ in range(rng.randint(1, 3))]
    if rng.random() < 0.5:
        return {"type": "Tuple", "spaces": parts}
    return {"type": "Dict", "spaces": dict(zip("cba", parts, strict=False))}


def plain(value):
    if isinstance(value, spaces.GraphInstance):
        return {k: [] if x is None else x.tolist() for k, x in value._asdict().items()}
    if isinstance(value, dict):
        return {key: plain(part) for key, part in value.items()}
    return [*map(plain, value)] if isinstance(value, tuple) else np.asarray(value).tolist()


def spoiled(value, rng):
    """The same tree with something odd in one place."""
    if not (value and isinstance(value, dict | list)) or rng.random() < 0.2:
        return rng.choice(ODD)
    key = rng.choice([*value] if isinstance(value, dict) else range(len(value)))
    (copy := value.copy())[key] = spoiled(value[key], rng)
    return copy


class Scripted:
    """A link that answers with one line."""

    def __init__(self, line):
        self.line = json.dumps(line).encode()

    def ask(self, message, kind):
        try:
            return parsed(self.line, kind)
        except ValueError as error:
            raise self.end(str(error)) from None

    def end(self, fault):
        assert fault
        return Departed(fault)


def try_lines(seed):
    """A sound value comes back as it was, and any other is taken or refused with a reason."""
    rng = random.Random(seed)
    greeting = GREETING | {"observation_space": random_space(rng)}
    space = built(Scripted(greeting).ask({}, Greeting).observation_space)
    space.seed(seed)
    value = plain(space.sample())
    assert plain(value_of(space, json.loads(json.dumps(value)), "observation")) == value
    answer, refused = {"observation": value, "reward": 1, "info": {}, "terminated": False}, 0
    scene = greeting | {"envs": 2}, {key: [x, x] for key, x in answer.items()}
    for first, later in (greeting, answer), scene:
        for lines in (spoiled(first, rng), later), (first, spoiled(later, rng)):
            try:
                link = Scripted(lines[1])
                environment_of(link, Scripted(lines[0]).ask({}, Greeting)).step(np.zeros(2))
            except Departed:
                refused += 1
    return refused


@pytest.mark.filterwarnings("ignore")
def test_random_spaces_round_trip_and_spoiled_lines_are_refused_with_a_reason():
    assert sum(map(try_lines, range(300))) > 600


def test_nesting_is_limited_but_brackets_in_texts_do_not_count():
    def line(depth, text=""):
        return f'{{"info": {{"a": "{text}"}}, "observation": {"[" * depth}{"]" * depth}}}'.encode()

    assert parsed(b"\xef\xbb\xbf" + line(DEEPEST - 1, '[[\\"[[\\\\') + b"\r", Answer).info
    with pytest.raises(ValueError, match="nests more than"):
        parsed(line(DEEPEST, "]]]]"), Answer)


def test_an_image_may_come_as_base64():
    space, image = spaces.Box(0, 255, (2, 3), np.uint8), np.arange(6, dtype=np.uint8).reshape(2, 3)
    text = base64.b64encode(image).decode()
    assert (value_of(space, [text, text], "observation", 2) == image).all()
    with pytest.raises(ValueError, match="6 bytes in base64"):
        value_of(space, text[:4], "observation")


@pytest.mark.parametrize(
    ("greeting", "why"),
    [
        (b" " * (MOST_FIRST_LINE_BYTES + 1), "longer than"),
        (GREETING | {"observation_space": {"type": "Box", "shape": [4096] * 3}}, "more than"),
        (GREETING | {"env": 3}, "unknown field `env`"),
    ],
    ids=["long", "huge", "misspelled"],
)
def test_a_first_line_beyond_the_limits_is_refused(port, greeting, why):
    assert why in Caller(port.address.port, greeting).read()["error"]


def test_connections_are_limited(port, monkeypatch):
    monkeypatch.setattr(ports, "MOST_CONNECTIONS", 2)
    callers = [Caller(port.address.port) for _ in range(3)]
    assert "2 simulators are connected" in callers[2].read()["error"]


def test_a_frozen_simulator_gives_its_place_to_a_new_one(port, monkeypatch):
    monkeypatch.setattr(ports, "MOST_CONNECTIONS", 1)
    monkeypatch.setattr(ports, "_FROZEN", 0)
    frozen, env = Caller(port.address.port), port.take(60)

    def play():
        env.link.turn, env.link.patience_seconds = threading.Lock(), 60
        with env.link.turn, contextlib.suppress(Departed):
            env.reset()

    threading.Thread(target=play, daemon=True).start()
    assert "reset" in frozen.read()
    newcomer = Caller(port.address.port)
    assert "another needed its place" in frozen.read()["error"]
    assert port.take(60) and newcomer


def test_only_loopback_needs_no_token_and_a_wrong_one_is_refused(monkeypatch):
    with pytest.raises(ConfigError, match="set the variable PRONK_TOKEN"):
        ports.port_of("socket/0.0.0.0:7000")
    monkeypatch.setenv("PRONK_TOKEN", "a" * 16)
    with ports.closing_ports():
        port = ports.port_of(f"socket/127.0.0.1:{free_port()}")
        assert "token" in Caller(port.address.port, GREETING | {"token": "é"}).read()["error"]
        caller = Caller(port.address.port, GREETING | {"token": "a" * 16})
        assert port.take(60) and not port.take(0) and caller


def test_a_lost_connection_costs_only_its_open_episode(port):
    caller, steps = Caller(port.address.port), []

    def send(message, send=caller.send):
        steps.extend(["reward"] if "reward" in message else [])
        send(message) if len(steps) <= 7 else caller.hang_up()

    caller.send = send
    caller.playing()
    data = Rig(f"socket/{port.address}", rows=1, unroll_steps=10).unroll()
    ended, cut = TERMINATED | RESET, TRUNCATED | RESET
    assert data.rows.flags.tolist() == [[0, 0, 0, 0, ended, 0, cut, *[FILLER | ended] * 3]]
    assert data.episodes[:, RETURN].tolist() == [data.rows.rewards[0, :5].sum()]
    assert data.finals[0][0] == data.rows.observations[0][0, 7]


def test_rows_in_pieces_hold_the_same_steps():
    whole = Rig("awkward_envs:ThreeRooms", unroll_steps=16).unroll()
    pieces = whole.in_pieces(4)
    assert (pieces.rows.flags.ravel() == whole.rows.flags.ravel()).all() and len(pieces) == 16
    assert (pieces.rows.observations[0][5] == whole.rows.observations[0][1, 4:9]).all()


@pytest.mark.parametrize(
    ("infos", "why"),
    [([{}], "one for each agent"), ([{f"key{n}": 1 for n in range(300)}, None], "256 different")],
)
def test_the_infos_of_a_scene_are_limited(port, infos, why):
    caller = Caller(port.address.port, GREETING | {"envs": 2})
    caller.send({"observation": [[0], [0]], "info": infos})
    with pytest.raises(Departed, match=why):
        port.held().reset()


@pytest.mark.parametrize(
    ("space", "value"),
    [
        (spaces.Discrete(2), 2),
        (spaces.Discrete(2, start=1), 0),
        (spaces.MultiDiscrete([3, 2]), [2, 2]),
        (spaces.MultiBinary(2), [0, 2]),
    ],
)
def test_a_choice_outside_its_space_is_refused(space, value):
    with pytest.raises(ValueError, match="which is outside"):
        value_of(space, value, "observation")
