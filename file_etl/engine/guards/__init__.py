"""Checks that refuse a command which would lose or double rows."""
