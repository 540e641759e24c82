"""The daemon, which runs queued tasks as processes."""
