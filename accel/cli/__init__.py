"""The commands: they parse, call the library and print. Heavy imports wait until a run."""
