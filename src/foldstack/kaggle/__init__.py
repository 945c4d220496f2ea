"""The round trip to Kaggle, through its official command line."""
