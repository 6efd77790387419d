"""The full screens. The browser connects the panes."""
