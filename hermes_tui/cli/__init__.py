"""The command line: the parser, printing, and a file for each command in `commands/`."""
