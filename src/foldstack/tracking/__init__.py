"""MLflow tracking: a copy of what is on disk."""
