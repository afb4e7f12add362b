"""The layers between an observation and the heads."""
