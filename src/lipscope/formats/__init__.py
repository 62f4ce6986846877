"""One reader per file format, each ending in a Network."""
