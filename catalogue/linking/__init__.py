"""Entity linkers."""
