"""Globally normalised transition systems."""
