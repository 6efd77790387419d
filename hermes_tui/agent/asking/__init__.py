"""Answering a question from the archive, with citations."""
