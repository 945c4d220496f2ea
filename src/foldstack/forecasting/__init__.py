"""Forecasting: what is known of each series at a forecast origin, and the features and methods that build on it."""
