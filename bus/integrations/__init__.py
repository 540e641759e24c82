"""The database side of the adapters for chats, bb, task files, sessions and webhooks."""
