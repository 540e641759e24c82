"""The hooks that connect agent programs' interactive sessions to the bus, and their installers."""
