"""Chat rules: who may write to the bus, what is posted where, and through which bot."""
