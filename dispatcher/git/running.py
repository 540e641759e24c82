"""Moved to `bus.base.run_git`."""

from bus.base.run_git import *  # noqa: F403
