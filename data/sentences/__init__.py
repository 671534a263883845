"""Nearest-neighbour search for the sentence models."""
