"""Telegram: people ask bots in chats, and every answer arrives where it was asked."""
