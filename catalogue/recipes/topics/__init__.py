"""The recipe for finding topics."""
