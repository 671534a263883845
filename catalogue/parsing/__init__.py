"""Parsers of syntax."""
