"""The reader: the pane that shows one conversation. `pane.py` puts a header above a transcript view."""
