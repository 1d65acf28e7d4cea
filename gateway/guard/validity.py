"""Whether arguments fit a tool's schema. The schema is the client's, so it is trusted with nothing."""

from itertools import islice

import jsonschema_rs

from gateway.jsontext import Json

MAX_PROBLEMS = 5
MAX_PROBLEM_LENGTH = 300


class Validator:
    """Raises ValueError for a schema that cannot be used, and for arguments that cannot be checked."""

    def __init__(self, schema: Json) -> None:
        self._validator = jsonschema_rs.validator_for(
            schema, offline=True, pattern_options=jsonschema_rs.RegexOptions()
        )

    def problem(self, arguments: Json) -> str:
        """What is wrong, in words that a model can act on; empty if nothing is."""
        if self._validator.is_valid(arguments):
            return ""
        return "; ".join(map(_describe, islice(self._validator.iter_errors(arguments), MAX_PROBLEMS)))


def _describe(error: jsonschema_rs.ValidationError) -> str:
    place = ".".join(map(str, error.instance_path))
    text = f"{place}: {error.message}" if place else error.message
    half = MAX_PROBLEM_LENGTH // 2  # a long value stands between the place and the cause
    return text if len(text) <= MAX_PROBLEM_LENGTH else f"{text[:half]}...{text[-half:]}"
