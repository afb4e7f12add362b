"""A pool with no processes: it speaks the real protocol and answers credits with canned unrolls."""

import secrets

from pronk.config.resolving import stored_settings
from pronk.learner.data.batch import random_unroll
from pronk.protocol.wire import messages
from pronk.protocol.wire.sockets import Client, wait
from pronk.protocol.wire.unroll import UnrollLayout


class LightClient:
    def __init__(self, address, key, name="light", actors=1, rows=random_unroll):
        self.link = Client(address, key)
        self.incarnation, self.version, self.answered = "", 0, 0
        self.answering, self.credits, self.stop = True, [], None
        self._hello = messages.Hello(secrets.token_hex(4), name, 64.0, actors)
        self._rows, self._sizes, self._canned = rows, {}, {}
        self.send(self._hello)

    def send(self, message, *frames):
        self.link.send([messages.encode(message, self.incarnation), *frames])

    def unroll(self, credit):
        """A sound answer to the credit: its header and frames."""
        envs = self._sizes[credit.actor]
        if envs not in self._canned:
            data = self._rows(self.layout, envs)
            self._canned[envs] = data.counts(), self.layout.encode(data)
        counts, frames = self._canned[envs]
        header = messages.Unroll(credit.actor, credit.ticket, self.version, self.version, *counts)
        return header, list(frames)

    def serve(self):
        for frames in self.link.receive():
            message, incarnation = messages.decode(frames[0])
            match message:
                case messages.Welcome():
                    self.incarnation = incarnation
                    self.layout = UnrollLayout(stored_settings(message.settings), message.spaces)
                case messages.Roster():
                    for actor in message.actors:
                        self._sizes[actor.actor] = actor.groups[0].envs
                        self.send(messages.Ready(actor.actor))
                case messages.Weights() if message.offset + len(frames[1]) == message.total:
                    self.version = message.version
                    self.send(messages.GotWeights(message.version))
                case messages.Credit():
                    self.credits.append(message)
                case messages.Beat():
                    self.send(messages.Status())
                case messages.Stop():
                    self.stop = message
        while self.answering and self.credits:
            header, frames = self.unroll(self.credits.pop(0))
            self.send(header, *frames)
            self.answered += 1


def serve_all(clients, seconds=0.05):
    for client, readable in zip(clients, wait([c.link for c in clients], seconds), strict=True):
        if readable:
            client.serve()
