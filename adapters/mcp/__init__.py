"""The bus as MCP tools: `tools` has them, and `stdio` and `http` serve them."""
