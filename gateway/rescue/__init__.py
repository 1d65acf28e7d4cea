"""Mends the slips in a model's calls that have one reading. It mends form, and never meaning."""

from gateway.rescue.mender import Mender
from gateway.rescue.slip import MEND_KINDS

__all__ = ["MEND_KINDS", "Mender"]
