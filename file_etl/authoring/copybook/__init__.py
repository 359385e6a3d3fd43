"""COBOL copybooks: `entries` parses one, `layout` places its fields, and `sample` infers the rest from a file."""
