"""Logs and metrics, which say what was done and never what was said."""
