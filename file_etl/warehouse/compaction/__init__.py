"""Keeps undo tables small: drops the saved rows that archive copies can give back, and restores them in time."""
