"""What users write: the keys, the file that holds them, patterns, templates and column types."""
