// Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011). A draw depends on its seed and its number
// alone, so it is the same on every device and in every config.
#pragma once

#include "core/traits.cuh"

namespace cuops {

struct RandomBits {
  u64 first, second;
};

CUOPS_INLINE RandomBits philox(u64 seed, u64 number, u64 stream) {
  u32 a = u32(number), b = u32(number >> 32), c = u32(stream), d = u32(stream >> 32);
  u32 key_low = u32(seed), key_high = u32(seed >> 32);
  CUOPS_UNROLL
  for (int round = 0; round < 10; ++round, key_low += 0x9e3779b9u, key_high += 0xbb67ae85u) {
    const u64 of_a = u64(0xd2511f53u) * a, of_c = u64(0xcd9e8d57u) * c;
    a = u32(of_c >> 32) ^ b ^ key_low;
    c = u32(of_a >> 32) ^ d ^ key_high;
    b = u32(of_c);
    d = u32(of_a);
  }
  return {u64(b) << 32 | a, u64(d) << 32 | c};
}

// From 64 random bits to a number below `count`. Each one's chance is right to within 2**-64.
CUOPS_INLINE u64 number_below(u64 count, u64 bits) { return multiply_high(bits, count); }

}  // namespace cuops
