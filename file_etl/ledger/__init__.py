"""The record of every delivery, and the plan that follows from it."""
