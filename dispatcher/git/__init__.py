"""Everything that the bus does with git, on the host that has the worktree."""
