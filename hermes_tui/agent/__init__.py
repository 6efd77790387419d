"""Continues a conversation: sends a message, runs the tools that the model calls, and stores the rows.

`send` and the writer make a `Request` (request.py, attachments.py) and give it to `Engines.run`
(sending.py). That locks the conversation, looks for a repeat (input_ids.py) and asks before it sends attachments or
a scrubbed secret. Then `hermes/` has the installed Hermes answer and store the turn, or `builtin/` does both itself.
Either way the caller hears of it as events (events.py).
"""
