"""The Hermes plugin (start at `plugin`) and its installer (start at `installing`)."""
