"""Compression, semantic parsing, and dialogue helpers and metrics."""
