"""Reads what a backend sends, streamed or whole, into pieces."""
