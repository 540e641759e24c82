"""Compatibility with the kanban-context plugin for Hermes: its functions and its outbox."""
