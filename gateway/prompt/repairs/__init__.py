"""Learns what a template cannot take, and reshapes conversations to suit it."""
