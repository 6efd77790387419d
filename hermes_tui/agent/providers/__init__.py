"""Internal. Chat Completions and Messages, through the official SDKs."""
