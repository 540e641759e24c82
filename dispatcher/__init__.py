"""Turns queued tasks into processes."""
