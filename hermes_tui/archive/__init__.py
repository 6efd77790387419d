"""The archive: our lasting, compressed copy of every profile's records, as their agents stored them."""
