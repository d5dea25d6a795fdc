// What threads need to work together. Kernels that have no use for it do not compile it.
#pragma once

#include "platform/platform.cuh"

#define CUOPS_LAMBDA __attribute__((always_inline))

#if defined(__CUDACC__)
#include "platform/cuda_group.cuh"
#else
#include "platform/cpu_group.cuh"
#endif
