"""Internal. The disposable cache: catalogue, full-text index, query language."""
