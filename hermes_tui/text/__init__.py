"""Internal. Sanitising, folding, widths and translation."""
