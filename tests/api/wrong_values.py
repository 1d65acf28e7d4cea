"""Puts wrong values in every place of a request, one at a time."""

import copy

from gateway.errors import ApiError
from gateway.prompt.clean import clean


def _places(value):
    for key in value if isinstance(value, dict) else range(len(value)):
        if isinstance(value[key], dict | list) and key != "parameters":
            yield from _places(value[key])
        yield value, key


def statuses_for_wrong_values(decode, good_body):
    """The statuses of the refusals. Any other exception is the test's failure."""
    body, statuses = copy.deepcopy(good_body), set()
    for holder, key in list(_places(body)):
        right = holder[key]
        for holder[key] in (None, 5, "x", [[]], {"a": {}}):
            try:
                clean(decode(body)[0])
            except ApiError as error:
                statuses.add(error.status)
        holder[key] = right
    return statuses
