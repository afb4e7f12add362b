"""Running the policy on an actor: the plain way, or a faster one that agrees with it."""
