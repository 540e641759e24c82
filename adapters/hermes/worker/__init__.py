"""A Hermes bot's process: runs `hermes chat --quiet`, and serves ACP on the agent that it builds.

`hermes acp` would not do. It ignores the profile's toolsets, system prompt and limits, takes none
of chat's options, cannot load chat's sessions, and reports a failure as an answer.
"""
