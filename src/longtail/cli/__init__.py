"""The command line: one module per command, with no logic of its own."""
