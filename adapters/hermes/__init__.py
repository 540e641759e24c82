"""The Hermes plugin, from `plugin` down, and its installer, from `installing` down."""
