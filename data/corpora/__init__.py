"""The corpus registry, and a reader for each registered corpus."""
