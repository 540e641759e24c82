"""Each interface that users call, timed on a small bus and on a large one."""
