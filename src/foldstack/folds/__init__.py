"""The shared cross-validation folds: how they are chosen, made and stored."""
