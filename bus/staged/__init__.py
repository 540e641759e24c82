"""The staged workflow: gates, stages, and what their results lead to."""
