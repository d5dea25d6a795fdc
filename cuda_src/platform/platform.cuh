// Both platforms define the same names; nothing outside this folder asks which one it is.
#pragma once

#if defined(__CUDACC__)
#include "platform/cuda.cuh"
#else
#include "platform/cpu.cuh"
#endif

namespace cuops {
// The blocks that must fit on a multiprocessor together. With 0, ptxas chooses, and may spill a few
// registers to fit one block more; a kernel where it does asks for 1.
template <class Kernel> constexpr int resident_blocks = 0;
}  // namespace cuops

// The host packs argument records by hand, so it states each offset for the compiler to check.
#define CUOPS_RECORD_SIZE(Record, bytes) \
  static_assert(sizeof(Record) == bytes, "the host's argument record has another size")
#define CUOPS_FIELD_AT(Record, member, offset) \
  static_assert(CUOPS_OFFSET_OF(Record, member) == offset, "the host packs " #member " at another offset")
#define CUOPS_POINTER_AT(Record, member, offset) CUOPS_FIELD_AT(Record, member, offset)
