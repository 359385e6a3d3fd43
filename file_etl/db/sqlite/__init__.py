"""SQLite: one writer at a time, and locks that are files beside the database."""
