import contextlib
from pathlib import Path

import pytest
import zmq
from pronk.protocol.wire import loopback
from pronk.protocol.wire import sockets as _sockets
from pronk.protocol.wire.sockets import Client, Listener, wait

REFUSALS = (
    zmq.EVENT_HANDSHAKE_FAILED_AUTH
    | zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL
    | zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL
    | zmq.EVENT_DISCONNECTED
)


@pytest.fixture
def listener(monkeypatch):
    for module in _sockets, loopback:
        monkeypatch.setattr(module, "LINUX", False)
    with contextlib.closing(Listener(1000)) as bound:
        assert not loopback.can_dial("place")
        bound.bind_private("place")
        yield bound


@pytest.mark.parametrize("knows", ["nothing", "another key", "the public key"])
def test_only_a_reader_of_the_file_gets_a_message_through(listener, knows):
    address, key = loopback.announced("place")
    assert address.host == "127.0.0.1" and Path("place").stat().st_mode & 0o077 == 0
    with zmq.Context() as context, context.socket(zmq.DEALER) as stranger:
        stranger.linger = 0
        if knows != "nothing":
            guess = key if knows == "the public key" else loopback.fresh_key()
            stranger.curve_serverkey = guess.pair("learner")[0]
            stranger.curve_publickey, stranger.curve_secretkey = loopback.fresh_key().pair("pool")
        with stranger.get_monitor_socket(REFUSALS) as refusals:
            stranger.connect(f"tcp://{address}")
            with contextlib.suppress(zmq.Again):  # It may have been refused already.
                stranger.send(b"stranger", zmq.NOBLOCK)
            assert refusals.poll(30_000)
            stranger.disable_monitor()
    with contextlib.closing(Client("place")) as client:
        assert client.send([b"ours"]) and wait([listener], 30) == [True]
        assert [frames for _, frames in listener.receive()] == [[b"ours"]]
