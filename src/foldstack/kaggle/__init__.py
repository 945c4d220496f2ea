"""The round trip to Kaggle: exporting a kernel, and the official CLI for everything that travels."""
