"""Read-only views of what is saved: the leaderboard of models, the data checks and the HTML report."""
