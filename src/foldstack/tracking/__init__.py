"""MLflow tracking. What is saved on disk is the truth, and MLflow is kept in step with it."""
