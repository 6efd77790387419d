"""Internal. The pane that continues a conversation."""
