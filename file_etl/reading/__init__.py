"""Bytes to typed batches."""
