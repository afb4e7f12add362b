"""Environments, fast inference, the unroll loop and the pool. All private."""
