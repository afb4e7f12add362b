"""How well a run is doing: returns, their course, and a rating in self-play."""
