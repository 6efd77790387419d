"""The writer: the pane in which messages are typed and sent. `pane.py` puts its child widgets together."""
