"""Internal. Typed records and pure rules: decoding, lineage, transcripts, usage."""
