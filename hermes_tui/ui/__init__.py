"""The Textual app. `browser/` is its main screen, made of `panes/`; `screens/` and dialogs open over it."""
