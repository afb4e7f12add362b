"""What actors and the learner agree on: settings, spaces, messages and sockets. All private."""
