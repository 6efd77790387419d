"""The archive: our own lasting database of every profile's sessions and messages."""
