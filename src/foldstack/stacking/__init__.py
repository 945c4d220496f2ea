"""From saved predictions to one submission."""
