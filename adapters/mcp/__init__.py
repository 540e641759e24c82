"""The MCP server: `tools` defines the tools, and `stdio` and `http` are the transports."""
