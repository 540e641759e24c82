"""A message's life: sending, running, waiting and ending."""
