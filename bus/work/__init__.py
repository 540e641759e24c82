"""What bots and dispatchers call to send, claim and answer, and what a worker is given."""
