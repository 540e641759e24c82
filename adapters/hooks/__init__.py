"""Interactive sessions of agent programs: their hooks, and installing those."""
