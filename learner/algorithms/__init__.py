"""One update from one batch. docs/learning.md gives the maths."""
