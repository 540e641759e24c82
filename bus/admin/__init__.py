"""Status, health checks, maintenance, backups and moving a bus."""
