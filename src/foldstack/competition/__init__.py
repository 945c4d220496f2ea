"""What the competition is: its settings, target, folds and submission."""
