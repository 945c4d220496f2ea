"""Read-only views of what is on disk: status, the report and MLflow."""
