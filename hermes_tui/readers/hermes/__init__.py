"""Internal. The only code that opens a state.db."""
