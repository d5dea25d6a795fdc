// Activation functions, by PyTorch's definitions. NaN passes through all of them.
//
// On 16-bit data a GPU has time for under 30 instructions an element, so the common ones are short.
#pragma once

#include "functors/selection.cuh"

namespace cuops {

struct Relu {
  template <class T>
  CUOPS_INLINE T operator()(T x) const { return x <= 0 ? T(0) : x; }
};

struct LeakyRelu {
  template <class T>
  CUOPS_INLINE T operator()(T x, T slope) const { return x > 0 ? x : x * slope; }
};

struct Sigmoid {
  template <class T>
  CUOPS_INLINE T operator()(T x) const { return math::fast_divide(T(1), 1 + math::exp(-x)); }
};

struct Silu {
  template <class T>
  CUOPS_INLINE T operator()(T x) const { return math::fast_divide(x, 1 + math::exp(-x)); }
};

struct Gelu {
  CUOPS_INLINE double operator()(double x) const { return 0.5 * x * math::erfc(x * -0.70710678118654752); }

  // erfc takes too long. This is a minimax fit to log2 of the normal distribution's tail, which
  // underflows at 14.5. It is weighted for the result's absolute error, and keeps two digits far out.
  CUOPS_INLINE float operator()(float x) const {
    const float distance = math::fabs(x) < 14.5f ? math::fabs(x) : 14.5f;
    const float tail = math::fast_exp2(polynomial(
        distance, -1.f, -1.15112507f, -0.459030241f, -5.30064292e-2f, 7.73227541e-3f, -5.90151758e-4f, -2.34889394e-5f,
        1.05950512e-5f, -1.05407196e-6f, 4.76595226e-8f, -8.39178615e-10f));
    return x * (x < 0 ? tail : 1 - tail);
  }
};

// (1 + tanh(u)) / 2 is the sigmoid of 2 u. The constants include that 2, and log2(e).
struct GeluTanh {
  template <class T>
  CUOPS_INLINE T operator()(T x) const {
    constexpr double linear = -2 * 0.79788456080286536 * 1.4426950408889634;
    const T exponent = x * math::fma(x * x, T(linear * 0.044715), T(linear));
    return math::fast_divide(x, 1 + math::fast_exp2(exponent));
  }
};

// tanh(log(1 + e)) is n / (n + 2), with n = e (e + 2). Past 20 that is 1.
struct Mish {
  template <class T>
  CUOPS_INLINE T operator()(T x) const {
    const T e = math::exp(x > 20 ? T(20) : x), n = e * (e + 2);
    return x * (n / (n + 2));
  }
};

struct Elu {
  template <class T>
  CUOPS_INLINE T operator()(T x, T alpha) const { return x > 0 ? x : alpha * math::expm1(x); }
};

struct Selu {
  template <class T>
  CUOPS_INLINE T operator()(T x) const {
    constexpr double scale = 1.0507009873554805, alpha = 1.6732632423543772;
    return x > 0 ? T(scale) * x : T(scale * alpha) * math::expm1(x);
  }
};

struct HardSigmoid {
  template <class T>
  CUOPS_INLINE T operator()(T x) const { return x <= -3 ? T(0) : x >= 3 ? T(1) : (x + 3) * T(1.0 / 6); }
};

struct HardSwish {
  template <class T>
  CUOPS_INLINE T operator()(T x) const { return x * HardSigmoid{}(x); }
};

// In a form that cannot overflow, whatever the threshold.
struct Softplus {
  template <class T>
  CUOPS_INLINE T operator()(T x, T beta, T threshold) const {
    const T scaled = x * beta;
    return scaled > threshold ? x : (scaled > 0 ? x : T(0)) + math::log1p(math::exp(-math::fabs(scaled))) / beta;
  }
};

template <class Activation>
struct Gated {
  template <class T>
  CUOPS_INLINE T operator()(T x, T gate) const { return Activation{}(x) * gate; }
};
using SiluAndMul = Gated<Silu>;
using GeluAndMul = Gated<Gelu>;
using GeluTanhAndMul = Gated<GeluTanh>;

}  // namespace cuops
