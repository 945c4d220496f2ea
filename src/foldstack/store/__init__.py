"""Saved predictions: the only seam between base models and the stack."""
