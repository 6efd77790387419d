"""What differs between operating systems: folders, SQLite files, processes, shells, the clipboard and the log."""
