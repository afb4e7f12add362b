"""Starting pools, here and on other hosts. Launchers only place them; data stays on ZeroMQ."""
