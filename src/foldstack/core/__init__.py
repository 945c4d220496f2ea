"""Plumbing that every layer uses. Importing it loads the standard library only."""
