"""Messages, unrolls and sockets. docs/protocol.md is the specification."""
