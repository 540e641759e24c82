"""Mirrors the threads of a bb server, and acts on them."""
