"""Deletes what is no longer needed: old files, outranked files, and undo rows that the archive can give back."""
