"""Internal. The one facade over store, index and notes."""
