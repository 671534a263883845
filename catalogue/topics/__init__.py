"""Models of documents as bags of words."""
