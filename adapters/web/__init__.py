"""The web board, and the one TCP port that also serves the API and MCP."""
