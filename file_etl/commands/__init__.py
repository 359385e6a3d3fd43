"""One module for each thing that a user can ask for. `cli/main.py` gives each its arguments."""
