"""The HTTP API: one route for each operation."""
