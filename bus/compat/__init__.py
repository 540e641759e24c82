"""What programs that used the kanban-context plugin rely on."""
