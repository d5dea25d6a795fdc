"""Limits that a call is known to miss. Its test is a strict expected failure, so a mended miss must be struck off."""

import pytest


def case(value, allowed, name):
    """A test's parameters: `value`, and the largest share of each missed limit that the call may take."""
    reason = f"it misses the limits on {', '.join(allowed)}"
    marks = [pytest.mark.xfail(strict=True, raises=AssertionError, reason=reason)] if allowed else []
    return pytest.param(value, allowed, id=name, marks=marks)


def assert_within_limits(shares, allowed):
    # This raises no AssertionError, so the expected failure does not excuse a miss that is new or has grown.
    if worse := {limit: share for limit, share in shares.items() if share > allowed.get(limit, 1)}:
        pytest.fail(f"it takes {worse} of the limits, past the known misses {allowed}")
    assert max(shares.values()) <= 1, shares
