import pytest

from gateway.errors import ApiError
from gateway.request import ChatRequest


def test_a_whole_number_may_have_a_point():
    assert repr(ChatRequest.read({"max_tokens": 512.0}).given()) == "{'max_tokens': 512}"


@pytest.mark.parametrize("fields", [{"max_tokens": 1.5}, {"max_tokens": "5"}, {"n": 0.0}, {"stream": 1.0}])
def test_a_wrong_field_is_named(fields):
    with pytest.raises(ApiError) as caught:
        ChatRequest.read(fields)
    assert (caught.value.status, caught.value.param) == (400, *fields)
