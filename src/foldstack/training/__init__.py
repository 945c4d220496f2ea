"""The CV loop, and what decides which models go through it."""
