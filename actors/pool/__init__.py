"""One host's actors, and its connection to the learner."""
