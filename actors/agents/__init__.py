"""Acting for several agents, and turning their uneven turns into rows."""
