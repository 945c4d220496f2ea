"""Targets, metrics and decision rules."""
