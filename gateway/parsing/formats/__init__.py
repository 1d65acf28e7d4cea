"""The formats, as data."""
