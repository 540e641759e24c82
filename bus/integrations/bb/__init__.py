"""Mirroring bb's threads."""
