"""Hyperparameter search for one base model."""
