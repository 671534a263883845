"""Models that give each token a tag."""
