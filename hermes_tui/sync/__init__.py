"""The one way in: what readers and imports give is merged into the archive."""
