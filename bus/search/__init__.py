"""Full-text search: what is searched, the index of it, and looking things up."""
