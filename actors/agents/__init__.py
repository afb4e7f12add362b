"""Several agents: their environments, acting for them, and turning their turns into rows."""
