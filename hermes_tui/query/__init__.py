"""The query language: parsing it, what a term matches, and what a search finds."""
