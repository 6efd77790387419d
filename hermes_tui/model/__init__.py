"""Typed records, and the pure rules for decoding messages and working out lineage, transcripts and usage."""
