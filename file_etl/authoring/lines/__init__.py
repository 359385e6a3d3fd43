"""Sorts every line of a sample into kinds, and writes the `read` keys that take or leave each kind."""
