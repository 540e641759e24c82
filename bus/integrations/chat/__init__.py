"""The rules for chats: who is heard, what is owed, and which bot says it."""
