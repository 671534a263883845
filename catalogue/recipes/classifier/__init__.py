"""The recipe for classifying texts with few labels."""
