"""Rolled, padded and joined arrays, and the boxes that share a launch. NumPy, running the same body, is the oracle."""

import itertools

import numpy as np
import pytest

import cuops
from cuops.graph import boxes
from cuops.graph.boxes import Coordinates
from cuops.kernels.source import RECORD_BYTES
from cuops.layout import Layout
from tests.kernels.families import blank
from tests.schedule import programs
from tests.values import assert_same


def check(device, body, *arguments):
    on_device = [device.array(argument) for argument in arguments]
    actual, expected = cuops.fuse(body)(*on_device), body(*arguments)
    results = (
        [(actual, expected)] if isinstance(expected, np.ndarray) else zip(actual or (), expected or (), strict=True)
    )
    for found, wanted in (*results, *zip(on_device, arguments, strict=True)):
        assert_same(device.host(found), wanted)


def whole_numbers(dtype, *shape):
    return np.random.default_rng(0).integers(-9, 10, shape).astype(dtype)


def laplacian_by_roll(u):
    return sum(np.roll(u, shift, axis) for axis in range(u.ndim) for shift in (1, -1)) - 2 * u.ndim * u


def laplacian_by_pad(u, mode="constant"):
    padded, inner = np.pad(u, 1, mode), [slice(1, -1)] * u.ndim
    sides = itertools.product(range(u.ndim), (slice(2, None), slice(-2)))
    return sum(padded[(*inner[:axis], side, *inner[axis + 1 :])] for axis, side in sides) - 2 * u.ndim * u


def lattice_step(f):
    for plane, shift in zip(f, itertools.product((0, 1, -1), repeat=f.ndim - 1), strict=False):
        plane[...] = np.roll(plane, shift, range(plane.ndim))
    f -= f.sum(0)


@pytest.mark.parametrize("shape", [(500, 300), (40, 50, 60)])
@pytest.mark.parametrize("mode", ["roll", "constant", "edge", "wrap", "reflect", "symmetric"])
def test_a_laplacian_is_one_launch_of_one_functor(mode, shape):
    body = laplacian_by_roll if mode == "roll" else lambda u: laplacian_by_pad(u, mode)
    plan = cuops.explain(cuops.fuse(body), blank("f4", *shape))
    (launch,) = plan.launches
    assert (len(plan.sequence), plan.temporaries, launch.source.count("struct Fused")) == (1, (), 1)


@pytest.mark.parametrize(("shape", "most"), [((9, 100, 100), 3), ((19, 40, 40, 40), 8)])
def test_a_lattice_takes_few_launches(shape, most):
    plan = cuops.explain(cuops.fuse(lattice_step), blank("f8", *shape))
    assert len(plan.sequence) <= most
    assert all(launch.record.size <= RECORD_BYTES for step in plan.sequence for launch in step.launches)


def test_constants_in_place_of_loads(device):
    check(device, laplacian_by_pad, whole_numbers("f2", 14, 15, 40))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("body", "shape"), [(laplacian_by_roll, (3, 2500)), (lattice_step, (9, 40, 50)), (lattice_step, (19, 14, 15, 16))]
)
def test_periodic_grids(device, body, shape):
    check(device, body, whole_numbers("f8", *shape))


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["boundary_that_reads_the_interior", "boundary_of_an_update_in_place", "staggered_grid"]
)
def test_boundaries(device, name):
    check(device, vars(programs)[name], *whole_numbers("i2", 2, 64, 48), whole_numbers("i2", 48))


@pytest.mark.slow
def test_counts_gathers_and_sorted_arrays_in_boxes(device):
    def body(x, indices):
        ordered = np.sort(x)
        before = ordered[:5] + 0
        ordered[:3] = 7
        return np.roll(x[indices] + np.arange(50, like=x), 2) * 2, before, ordered

    check(device, body, whole_numbers("i8", 50), whole_numbers("i8", 50))


@pytest.mark.slow
def test_corner_cases_of_padding_and_joining(device):
    def body(ones, row, narrow, empty):
        return (
            np.pad(np.cumsum((ones > 0).sum(1)), (1, 0)) * 2 + 1,
            *(np.pad(row, (1, 8), mode) for mode in ("reflect", "symmetric", "wrap")),
            np.concatenate([empty, narrow + narrow]) * 100,
        )

    check(device, body, np.ones((1, 300), "f4"), np.array([1, 2, 3]), np.array([100], "i1"), np.empty(0, "f4"))


def test_boxes_of_a_huge_array_have_wide_offsets():
    (launch,) = cuops.explain(cuops.fuse(laplacian_by_roll), blank("f4", 40_000, 20_000)).launches
    assert "SeveralMaps<Embedded, u64" in launch.source


def test_other_modes_of_padding_are_refused():
    with pytest.raises(TypeError, match="pad can be fused only in the modes constant, edge"):
        cuops.fuse(lambda x: np.pad(x, 1, "median"))(np.ones(4))


VIEWS = ["a", "a.T", "a[::-1, 1:]", "a[1::2, ::-3]", "a[2]", "a[:, None, 4]", "a.diagonal(1)", "a[3, 2, ...]"]


@pytest.mark.parametrize("text", VIEWS)
def test_the_part_of_a_view_in_each_box(text):
    array = np.arange(42).reshape(6, 7)
    view = eval(text, {"a": array})
    layout = Layout(view.shape, view.strides, view.ctypes.data - array.ctypes.data)
    found = Coordinates.of(layout, Layout(array.shape, array.strides))
    spans = [[range(*ends) for ends in itertools.combinations(range(n + 1), 2)] for n in array.shape]
    for box in itertools.product(*spans):
        part, wanted = found.part_in(box), np.isin(view, array[np.ix_(*box)])
        assert boxes.size_of(part) == wanted.sum()
        assert not all(part) or wanted[np.ix_(*part)].all()
