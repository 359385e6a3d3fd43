"""Reads one delivery into its tables."""
