"""The keeper: a small process that spawns every worker, owns its pipes and outlives the daemon.

Each daemon starts one, which exits once that daemon has gone and its last process has ended.
`server` and what it imports use only the standard library, and are all loaded at its start, so an
upgrade does not disturb it.
"""
