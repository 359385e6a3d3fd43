"""Guesses how to read samples, and writes configs. No load calls this package."""
