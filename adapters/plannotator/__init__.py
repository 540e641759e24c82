"""Plan review in Plannotator: downloads it, runs it, and proxies its page."""
