"""The MCP server. `tools` defines the tools, and `server` registers them with the SDK.

`http` serves them on the daemon's port. `relay` is `bus mcp`: it passes each request to `service`
in the daemon, or else to a `standby` process, and both answer it with `calls`.
"""
