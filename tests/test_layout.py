import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes

import cuops
from cuops.layout import ArrayType


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        ((2, 3, 4), (2, 3, 4), ((2, 3, 4), (24,), (1,), (1,))),
        ((2, 128, 768), (768,), ((2, 128, 768), (256, 768), (768, 1), (0, 1))),
        ((16, 256, 56, 56), (256, 1, 1), ((16, 256, 56, 56), (16, 256, 3136), (802816, 3136, 1), (0, 1, 0))),
        ((4, 1), (1, 5), ((4, 5), (4, 5), (1, 0), (0, 1))),
        ((4, 1, 5), (1,), ((4, 1, 5), (20,), (1,), (0,))),
        ((), (), ((), (1,), (0,), (0,))),
        ((0, 3), (3,), ((0, 3), (0,), (0,), (0,))),
    ],
)
def test_coalesce_broadcast_dims(a, b, expected):
    assert cuops.coalesce_broadcast_dims(a, b) == cuops.ops.coalesce_broadcast_dims(list(a), list(b)) == expected


@given(mutually_broadcastable_shapes(num_shapes=2, max_dims=5, max_side=4))
def test_coalesced_strides_visit_what_broadcasting_does(shapes):
    out_shape, merged, *strides = cuops.coalesce_broadcast_dims(*shapes.input_shapes)
    assert out_shape == shapes.result_shape
    for shape, own in zip(shapes.input_shapes, strides, strict=True):
        expected = np.broadcast_to(np.arange(np.prod(shape, dtype=int)).reshape(shape), out_shape)
        assert [np.dot(index, own) for index in np.ndindex(merged)] == expected.ravel().tolist()


@pytest.mark.parametrize(
    ("a", "message"),
    [((2, 3), "do not broadcast"), ((-1,), "negative extent"), ((1.5,), "integers"), (None, "integers")],
)
def test_bad_shapes(a, message):
    with pytest.raises(ValueError, match=message):
        cuops.coalesce_broadcast_dims(a, (4,))


@settings(max_examples=500)
@given(st.lists(st.tuples(st.integers(1, 4), st.integers(-14, 14)), max_size=3), st.sampled_from([1, 2, 4]))
def test_self_overlap_against_listing_every_byte(axes, itemsize):
    shape, strides = tuple(extent for extent, _ in axes), tuple(stride for _, stride in axes)
    covered = [
        int(np.dot(index, strides)) + byte for index, byte in itertools.product(np.ndindex(shape), range(itemsize))
    ]
    array = ArrayType(np.dtype(f"u{itemsize}"), shape, strides)
    assert array.overlaps_itself() == (len(set(covered)) < len(covered))
    assert array.reach == range(min(covered), max(covered) + 1)
