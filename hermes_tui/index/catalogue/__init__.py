"""One resolved row per conversation, for lists, filters and totals."""
