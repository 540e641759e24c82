"""The Python interface. Import its names from `bus`."""
