"""Settings: what they are, and how flags, variables and the file combine into them."""

from gateway.config.settings import ModelSettings, Settings

__all__ = ["ModelSettings", "Settings"]
