"""Talks to providers. Each protocol has a file (chat, messages, responses), and client.py chooses among them."""
