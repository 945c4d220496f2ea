"""Features: those that never see the target are fitted once; those that do, inside each training fold."""
