"""Keeps each card of a board as a Markdown file, in Kanban Pilot's format."""
