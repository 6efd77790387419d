"""Handling text: making it safe to show, folding it for search, measuring, formatting and translating it."""
