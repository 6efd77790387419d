"""The history of the Codex CLI."""
