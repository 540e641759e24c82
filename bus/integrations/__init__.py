"""The rules behind the adapters: chats, bb, task files, sessions and webhooks."""
