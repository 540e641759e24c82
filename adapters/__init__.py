"""The ways in and out. Each translates, and holds no rules."""
