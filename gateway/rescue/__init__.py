"""Mends the slips in a model's calls that have one reading. It mends form, and never meaning."""

from gateway.rescue.mender import Mender

__all__ = ["Mender"]
