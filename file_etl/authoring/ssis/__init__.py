"""Converts SSIS packages to feeds. `importer` is the entry point. Nothing here connects to or runs anything."""
