"""Did it help? Paired comparisons of out-of-fold predictions, and permutation importance."""
