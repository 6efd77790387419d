"""Laying out and drawing a transcript, a few lines at a time."""
