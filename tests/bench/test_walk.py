"""The walk through machine code finds the accesses that the arrays' layouts call for."""

import numpy as np
import pytest

import cuops
from cuops.bench import catalog
from cuops.bench.machine_code import sass
from cuops.bench.machine_code.inspection import inspect
from cuops.bench.machine_code.nvrtc import TARGETS, compile_cubin
from cuops.bench.machine_code.traffic import Buffers
from cuops.bench.machine_code.walk import walk_block
from tests.kernels.test_map_layouts import LAYOUTS

pytestmark = pytest.mark.usefixtures("nvrtc")


def byte_offsets(array):
    starts = sum(index * stride for index, stride in zip(np.indices(array.shape), array.strides, strict=True))
    return np.unique(starts[..., None] + np.arange(array.itemsize))


@pytest.mark.parametrize("layout", ["window", "odd column", "ragged transposed", "planar"])
def test_the_blocks_of_a_map_store_each_byte_once_and_load_every_input(layout):
    a, b, *out = LAYOUTS[layout][1]("f2")
    arrays, device = (a, b, *(out or [np.empty(a.shape, "f2")])), TARGETS["sm_90"].device
    kernel = cuops.explain(cuops.subtract, *arrays).kernel
    (launch,) = kernel.launches(kernel.default_config(device), device)
    code = sass.read_cubin(compile_cubin(launch.source, "sm_90"))
    buffers = Buffers(kernel.sample_values(np.random.default_rng(0)))
    record, touched = launch.record.pack(*buffers.arguments, launch.constants), {False: [], True: []}
    for block in range(launch.grid_size):
        for access in walk_block(code, record, block, launch.block_size, buffers.read).accesses:
            touched[access.is_store] += (access.addresses[:, None] + np.arange(access.size)).ravel().tolist()
    *inputs, result = (start + byte_offsets(array) for start, array in zip(buffers.arguments, arrays, strict=True))
    assert sorted(touched[True]) == result.tolist()
    assert sorted(set(touched[False])) == np.concatenate(inputs).tolist()


@pytest.mark.slow
@pytest.mark.parametrize(("op", "layout"), [("embedding_bag", "row-256-bytes"), ("topk", "k-256")])
def test_ways_that_the_data_decides_read_each_byte_once(op, layout):
    (workload,) = catalog.select([op], ["float32"], [layout])
    assert inspect(workload, TARGETS["sm_90"])[0].traffic == pytest.approx(1, abs=0.05)
