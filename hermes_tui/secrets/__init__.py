"""Finding and masking keys, tokens and passwords."""
