"""The recipe for tagging words and entities."""
