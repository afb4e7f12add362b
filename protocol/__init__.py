"""What actors and the learner agree on: spaces, messages and sockets. All private."""
