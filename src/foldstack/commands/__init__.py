"""The verbs, for the command line and for Python."""
