// Tiles and vectors in shared memory, for kernels of your own.
#pragma once

#include "core/traits.cuh"

namespace cuops::tile {

// Row-major. T is one of the storage types of platform/types.cuh.
template <class T, int Rows, int Columns>
struct Tile {
  static_assert(Rows > 0 && Columns > 0, "a tile has at least one element");
  T at[Rows][Columns];
};

template <class T, int Length>
struct Vector {
  T at[Length];
};

}  // namespace cuops::tile
