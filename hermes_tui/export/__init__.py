"""Exporting conversations and reviews as Markdown, HTML or JSONL, and keeping a folder of them as a mirror."""
