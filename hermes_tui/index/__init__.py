"""The index: a disposable database derived from the archive, for lists, search, recall, activity and usage."""
