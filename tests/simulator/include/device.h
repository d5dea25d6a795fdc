// What NVRTC gives every kernel, for g++.
#pragma once

#include "flush.h"
#include "runtime.h"

#define __CUDACC__ 1
#define __CUDA_ARCH__ 900
#define __global__ __attribute__((noinline))
#define __device__
#define __host__
#define __forceinline__ inline __attribute__((always_inline))
#define __grid_constant__
#define __launch_bounds__(...)
#define __shared__ thread_local
#define threadIdx sim_thread_index()
#define blockIdx sim_block_index()
#define blockDim sim_block_size()
#define gridDim sim_grid_size()
#define memcpy __builtin_memcpy
#define SIM_INLINE static __forceinline__

using size_t = decltype(sizeof(0));
struct alignas(8) uint2 { unsigned x, y; };
struct alignas(16) uint4 { unsigned x, y, z, w; };

template <class To, class From>
SIM_INLINE To sim_bits(From from) {
  To to{};
  memcpy(&to, &from, sizeof(To) < sizeof(From) ? sizeof(To) : sizeof(From));
  return to;
}

SIM_INLINE float __uint_as_float(unsigned bits) { return sim_bits<float>(bits); }
SIM_INLINE void* __cvta_global_to_generic(unsigned long address) { return reinterpret_cast<void*>(address); }
SIM_INLINE int __popc(unsigned bits) { return __builtin_popcount(bits); }
SIM_INLINE int __ffs(int bits) { return __builtin_ffs(bits); }
SIM_INLINE unsigned __byte_perm(unsigned low, unsigned high, unsigned choices) {
  unsigned word = 0;
  for (int k = 0; k < 4; ++k) word |= unsigned(((unsigned long long)high << 32 | low) >> 8 * (choices >> 4 * k & 7) & 255) << 8 * k;
  return word;
}
SIM_INLINE unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }
SIM_INLINE unsigned long long __umul64hi(unsigned long long a, unsigned long long b) { return (unsigned __int128)a * b >> 64; }

SIM_INLINE void __syncthreads() { sim_barrier(false); }
SIM_INLINE int __syncthreads_or(int vote) { return sim_barrier(vote); }

// Fibers switch only at barriers and shuffles.
template <class T>
SIM_INLINE T atomicAdd(T* address, T value) {
  const T old = *address;
  *address = old + value;
  return old;
}

SIM_INLINE void atomicOr(unsigned* address, unsigned bits) { *address |= bits; }

template <class T>
SIM_INLINE T __shfl_sync(unsigned mask, T value, int source, int width = 32) {
  unsigned long long lanes[32];
  source = sim_lane() / width * width + (source & (width - 1));
  sim_exchange(mask, sim_bits<unsigned long long>(value), lanes, source);
  return sim_bits<T>(lanes[source]);
}

template <class T>
SIM_INLINE T __shfl_xor_sync(unsigned mask, T value, int flip, int width = 32) {
  const unsigned source = sim_lane() ^ flip;
  return __shfl_sync(mask, value, source / width > sim_lane() / width ? sim_lane() : source);
}

template <class T>
SIM_INLINE T __shfl_down_sync(unsigned mask, T value, unsigned delta, int width = 32) {
  return __shfl_sync(mask, value, sim_lane() + (sim_lane() % width + delta < width ? delta : 0));
}

template <class T>
SIM_INLINE T __shfl_up_sync(unsigned mask, T value, unsigned delta, int width = 32) {
  return __shfl_sync(mask, value, sim_lane() - (sim_lane() % width >= delta ? delta : 0));
}

SIM_INLINE unsigned __ballot_sync(unsigned mask, int vote) {
  unsigned long long lanes[32];
  sim_exchange(mask, vote != 0, lanes, sim_lane());
  unsigned votes = 0;
  for (int lane = 0; lane < 32; ++lane) votes |= unsigned(lanes[lane]) << lane;
  return votes;
}

SIM_INLINE void __syncwarp(unsigned mask = ~0u) { __ballot_sync(mask, 0); }

#include "device_math.h"

// Exports a kernel: a way to call it, and the size of each parameter (negated for a pointer).
template <class T> constexpr long sim_size = sizeof(T);
template <class T> constexpr long sim_size<T*> = -8;

template <class... Parameter>
struct SimKernel {
  static constexpr long sizes[] = {sim_size<Parameter>..., 0};

  template <class... Loaded>
  __attribute__((no_sanitize("thread", "undefined"))) static void call(void (*kernel)(Parameter...), void** next, Loaded... loaded) {
    if constexpr (sizeof...(Loaded) == sizeof...(Parameter)) kernel(*static_cast<Parameter*>(loaded)...);
    else call(kernel, next + 1, loaded..., *next);
  }
};

template <class... Parameter>
SimKernel<Parameter...> sim_kernel(void (*)(Parameter...));

#define SIM_EXPORT(name)                                                                                            \
  extern "C" __attribute__((visibility("default"), no_sanitize("thread"))) void sim_entry(void** parameters) {      \
    decltype(sim_kernel(name))::call(name, parameters);                                                             \
  }                                                                                                                 \
  extern "C" __attribute__((visibility("default"))) const long* sim_sizes() { return decltype(sim_kernel(name))::sizes; }
