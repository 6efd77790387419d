"""Reading history from files other than the live database: backups, exports and old transcripts."""
