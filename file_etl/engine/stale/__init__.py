"""Lookups between feeds: guards the rows that facts hold, and finds the files whose lookups have gone stale."""
