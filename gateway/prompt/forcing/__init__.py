"""Forced and strict calls, as constraints that a backend enforces while it samples."""
