"""A kernel of your own on cuops' tile header: ``exp(x - shift_row) * scale_col``, transposed. It needs a GPU."""

import numpy as np

import cuops
from cuops.backends import get_backend

SOURCE = r"""
#include "tile/maps.cuh"

using Group = cuops::tile::Group<256>;
using Tile = cuops::tile::Tile<float, 32, 32>;
using Vector = cuops::tile::Vector<float, 32>;

extern "C" __global__ void weigh(const float* x, const float* shift, const float* scale, float* y,
                                 long long rows, long long columns) {
  __shared__ Tile tile, turned;
  __shared__ Vector shifts, scales;
  const long long top = blockIdx.y * 32ll, left = blockIdx.x * 32ll;

  Group::load(tile, x + top * columns + left, columns, rows - top, columns - left);
  Group::load(shifts, shift + top, rows - top);
  Group::load(scales, scale + left, columns - left);
  __syncthreads();

  // A thread keeps its elements from one map to the next, so these need no barrier.
  Group::sub_row(tile, tile, shifts);
  Group::exp(tile, tile);
  Group::col_map(tile, tile, scales, [](float value, float factor) { return value * factor; });
  __syncthreads();

  // Your own code may use the tile in any way.
  for (int i = threadIdx.x; i < 32 * 32; i += 256) turned.at[i / 32][i % 32] = tile.at[i % 32][i / 32];
  __syncthreads();
  Group::store(y + left * rows + top, turned, rows, columns - left, rows - top);
}
"""


def main(backend):
    import cupy

    module = cupy.RawModule(code=SOURCE, options=("--std=c++17", "-I" + cuops.get_include()))
    rows, columns = 100, 70
    rng = np.random.default_rng(0)
    x, shift, scale = (rng.standard_normal(shape, np.float32) for shape in ((rows, columns), rows, columns))
    y = cupy.empty((columns, rows), np.float32)
    grid = (-(-columns // 32), -(-rows // 32))
    module.get_function("weigh")(grid, (256,), (*map(cupy.asarray, (x, shift, scale)), y, rows, columns))
    np.testing.assert_allclose(cupy.asnumpy(y), (np.exp(x - shift[:, None]) * scale).T, rtol=1e-6)
    print(f"The tile kernel on {backend.device.name}: agrees with NumPy")


if __name__ == "__main__":
    main(get_backend("cuda"))
