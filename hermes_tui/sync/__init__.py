"""The sync: merging what the agents, backups and other machines have into the archive."""
