"""Text and stored fields to numbers, dates and the other types."""
