"""Admits deliveries, plans what they call for, and applies or describes the plan. Start at `reconcile`."""
