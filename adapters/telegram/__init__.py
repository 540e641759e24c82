"""The Telegram adapter: people message bots in chats, and each answer goes back to its chat."""
