"""Small tools and shared enums. Standard library only, so hooks and plugins load them quickly."""
