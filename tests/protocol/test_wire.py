import random
import tracemalloc

import msgpack
import msgspec
import numpy as np
import pytest
import torch
import zstandard
from parts import Rig
from pronk.learner.data.batch import Delivery
from pronk.protocol.wire import messages
from pronk.protocol.wire.unroll import TRUNCATED, is_sound
from pronk.system import RELEASE
from pronk.system.errors import ProtocolError, VersionError


@pytest.fixture
def rig():
    return Rig("awkward_envs:ImageAndVector", wrappers=["TimeLimit(max_episode_steps=7)"])


def samples(rig):
    roster = messages.Roster((messages.Assignment(1, (messages.Group(0, 4, 2**62),)),))
    return [
        messages.Hello("p", "h", 2.0, None),
        messages.Welcome({"a": [1]}, rig.spaces),
        roster,
        rig.encoded()[0],
        messages.Status({"env": 0.5}),
        messages.Beat(),
    ]


def test_messages_survive_the_wire(rig):
    for message in samples(rig):
        assert messages.decode(messages.encode(message, "i")) == (message, "i")


def test_headers_are_those_of_protocol_2():
    roster = {"actors": [{"actor": 1, "groups": [{"id": 0, "envs": 4, "seed": 7}]}]}
    plain = {"protocol": 2, "release": RELEASE, "type": "Roster", "incarnation": "i"} | roster
    message = messages.Roster((messages.Assignment(1, (messages.Group(0, 4, 7),)),))
    assert msgpack.unpackb(messages.encode(message, "i")) == plain
    assert messages.decode(msgpack.packb(plain | {"added later": 0})) == (message, "i")


def test_a_damaged_header_is_a_message_or_a_protocol_error(rig):
    rng, headers, refused = random.Random(0), [messages.encode(m) for m in samples(rig)], 0
    for _ in range(5000):
        data = bytearray(rng.choice(headers))
        for _ in range(rng.randint(1, 3)):
            data[rng.randrange(len(data))] = rng.randrange(256)
        try:
            message, _ = messages.decode(bytes(data[: rng.choice([None, None, 20])]))
            assert isinstance(message, messages.Message)
        except ProtocolError:
            refused += 1
    assert refused > 2500


def test_another_version_and_a_huge_header_are_refused():
    for header, name in (
        ({"protocol": 1}, "an earlier pronk"),
        ({"protocol": 2, "release": "0.2.99"}, "pronk 0.2.99"),
        ({"protocol": 3, "release": "\x1b[2J"}, "pronk \\x1b[2J"),
    ):
        with pytest.raises(VersionError) as refusal:
            messages.decode(msgpack.packb(header))
        assert refusal.value.theirs == name
    with pytest.raises(ProtocolError, match="limit"):
        messages.decode(b"\x80" * (messages.MAX_HEADER_BYTES + 1))


def test_a_damaged_unroll_is_sound_or_refused(rig):
    rng, (header, frames), refused = random.Random(0), rig.encoded(), 0
    for _ in range(1500):
        index = rng.choice([i for i, frame in enumerate(frames) if frame])
        data = bytearray(frames[index])
        at = rng.randrange(len(data))
        data[at : at + rng.choice([1, 2, 2, 2])] = rng.choice([b"\xff\x7f", rng.randbytes(2)])
        try:
            unroll = rig.layout.decode(
                header, [*frames[:index], bytes(data), *frames[index + 1 :]], 4
            )
        except ProtocolError:
            refused += 1
            continue
        assert all(map(is_sound, unroll.arrays()))
        assert 0 <= unroll.rows.discrete.min() <= unroll.rows.discrete.max() < 3
        assert np.count_nonzero(unroll.rows.flags & TRUNCATED) == len(unroll.finals[0])
    assert refused > 500


def test_sizes_are_checked_before_anything_is_allocated(rig):
    header, frames = rig.encoded()
    frames[[field.name for field in rig.layout.fields].index("observation.image")] = (
        zstandard.compress(bytes(1 << 27))
    )
    tracemalloc.start()
    for bad in header, msgspec.structs.replace(header, envs=10**9):
        with pytest.raises(ProtocolError):
            rig.layout.decode(bad, frames, 4)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1 << 20


def test_each_atari_frame_travels_once_and_compressed():
    _, frames = Rig("PongNoFrameskip-v4", 2, 64, preset="atari-fast").encoded()
    assert sum(map(len, frames)) / 128 < 300


def test_split_rows_make_the_same_batch(rig):
    rows = Delivery(rig.unroll(), 0)
    whole, parts = rig.stager.stage([rows], 0), rig.stager.stage(rows.split(3), 1)
    tensors = [[*batch.rows.arrays(), *batch.finals, batch.final_steps] for batch in (whole, parts)]
    assert all(map(torch.equal, *tensors))
    assert np.array_equal(whole.episodes, parts.episodes)
    assert [len(part.data.finals[1]) for part in rows.split(3)] == [6, 2]
