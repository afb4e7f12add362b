"""Intake, batching, V-trace, the update, checkpoints and logs. All private."""
