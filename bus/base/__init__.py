"""Small tools and shared vocabulary. Standard library only, so hooks and plugins load them quickly."""
