"""The machine: folders, processes, the clipboard and logs."""
