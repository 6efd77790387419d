"""Internal. Markdown, HTML and JSONL."""
