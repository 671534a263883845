"""Models of sentences as sequences of words."""
