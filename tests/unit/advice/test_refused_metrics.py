"""`doctor` tells the API server's refusal of its user from a pod's refusal of its metrics."""

import pytest

from inferpool.advice.live.pods import _failure_of
from inferpool.advice.live.recording import PageFailure
from inferpool.kube.errors import ApiError


@pytest.mark.parametrize(
    ("status", "message", "failure"),
    [
        (403, 'pods "a:8000" is forbidden: User "u" cannot get resource "pods/proxy"', PageFailure.FORBIDDEN),
        (403, "HTTP 403", PageFailure.NEEDS_KEY),
        (401, "HTTP 401", PageFailure.NEEDS_KEY),
        (503, "error trying to reach service", PageFailure.NO_ANSWER),
    ],
)
def test_a_refusal_is_put_down_to_whoever_made_it(status, message, failure):
    assert _failure_of(ApiError(status, message)) is failure
