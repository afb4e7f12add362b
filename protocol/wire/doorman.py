"""Answering ZeroMQ's question whether a client's key may come in (ZAP, RFC 27).

pyzmq's own authenticator runs on asyncio, whose usual loop on Windows cannot watch its sockets.
"""

import threading

import zmq

_ZAP_ENDPOINT = "inproc://zeromq.zap.01"


class Doorman:
    """Admits the holders of one key to the CURVE servers of a context."""

    def __init__(self, context: zmq.Context, public_key: bytes) -> None:
        """Make it before the server is bound. `public_key` has its 32 bytes, and is not in Z85."""
        self._credentials = [b"CURVE", public_key]
        self._requests = context.socket(zmq.REP)
        self._requests.bind(_ZAP_ENDPOINT)
        self._closing = False
        self._thread = threading.Thread(target=self._answer, name="pronk-doorman", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closing = True
        self._thread.join()

    def _answer(self) -> None:
        while not self._closing:
            if self._requests.poll(100):
                version, request, _, _, _, *credentials = self._requests.recv_multipart()
                status = b"200" if credentials == self._credentials else b"400"
                self._requests.send_multipart([version, request, status, b"", b"", b""])
