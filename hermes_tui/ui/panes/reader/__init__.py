"""The reader: `view.py` draws and scrolls a transcript, and `pane.py` decides which conversation it shows."""
