"""`encrypted_content`, which is all that some clients send back of a reasoning item.

It is an encoding and no secret: the same item shows the text.
"""

import base64

from gateway import jsontext

_PREFIX = "turngate."


def packed(text: str) -> str:
    return _PREFIX + base64.b64encode(jsontext.well_formed(text).encode()).decode()


def unpacked(content: str) -> str:
    """Empty for what another server made."""
    if not content.startswith(_PREFIX):
        return ""
    try:
        return base64.b64decode(content.removeprefix(_PREFIX), validate=True).decode()
    except ValueError:
        return ""
