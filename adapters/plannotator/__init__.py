"""Plan review in Plannotator: fetching it, running it, and relaying its page."""
