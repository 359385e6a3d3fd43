"""What guesses, and writes configs. No load calls it."""
