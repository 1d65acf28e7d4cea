"""Which offered tools a written name could mean."""

import pytest

from gateway.toolset import Toolset
from tests.support.samples import tool

OFFERED = Toolset([tool(name) for name in ("get_tide", "WebFetch", "read", "Read", "step_2", "step")])


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("get_tide", ["get_tide"]),
        (" getTide ", ["get_tide"]),
        ("web-fetch", ["WebFetch"]),
        ("default_api:Get_Tide", ["get_tide"]),
        ("functions_get_tide_3", ["get_tide"]),
        ("functions.step_2", ["step_2"]),
        ("functions.read", ["read"]),
        ("READ", ["read", "Read"]),
        ("get_tides", []),
        ("get_tide_3", []),
        ("staging.get_tide", []),
        ("", []),
    ],
)
def test_only_case_separators_and_a_known_namespace_may_differ(written, meant):
    assert OFFERED.resembling(written) == meant


def test_a_reference_may_be_percent_encoded():
    offered = tool("brew", cups={"$ref": "#/$defs/Cup%20count"})
    offered["function"]["parameters"]["$defs"] = {"Cup count": {"type": "integer"}}
    assert Toolset([offered]).schema("brew").member("cups").from_text("2") == 2
