"""Who is calling, and the records that every feature shares: tasks, boards, bots and events."""
