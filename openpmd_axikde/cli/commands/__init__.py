"""The commands: they parse their options, make one library call, and print."""
