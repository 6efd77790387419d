"""Internal. Folders, profiles, settings, providers and prices."""
