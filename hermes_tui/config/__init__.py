"""Reads our settings and each profile's: where it is, its provider and key, its rules for tools, and prices."""
