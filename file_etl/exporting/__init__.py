"""Writes the rows of a query to a file, and sends that to its recipient."""
