"""All that is known of a served model. It is resolved once, and the stages only read it."""

from gateway.profile.profile import Profile
from gateway.profile.resolve import check_parsers, resolve_profile

__all__ = ["Profile", "check_parsers", "resolve_profile"]
