// CUDA's maths functions. The C library's stand in for the exact ones, for pow and for doubles. Each other
// one is off by as much as the CUDA programming guide allows, in a direction that depends on its result.
#pragma once

SIM_INLINE float sim_flush(float x) {
  const unsigned bits = sim_bits<unsigned>(x);
  return sim_bits<float>(bits & 0x7f800000 ? bits : bits & 0x80000000);
}

#define SIM_ACCURATE_1(name)                                                                    \
  SIM_INLINE float name##f(float x) { return sim_flush(__builtin_##name##f(sim_flush(x))); }    \
  SIM_INLINE double name(double x) { return __builtin_##name(x); }
#define SIM_ACCURATE_2(name)                                                                                          \
  SIM_INLINE float name##f(float x, float y) { return sim_flush(__builtin_##name##f(sim_flush(x), sim_flush(y))); }   \
  SIM_INLINE double name(double x, double y) { return __builtin_##name(x, y); }

SIM_ACCURATE_1(ceil) SIM_ACCURATE_1(fabs) SIM_ACCURATE_1(floor) SIM_ACCURATE_1(rint) SIM_ACCURATE_1(sqrt)
SIM_ACCURATE_1(trunc) SIM_ACCURATE_2(fmod)

// Bound by symbol, so that g++ does not rewrite a call with a constant argument.
double pow(double, double) asm("pow");
float sim_powf(float, float) asm("powf");
SIM_INLINE float powf(float x, float y) { return sim_flush(sim_powf(sim_flush(x), sim_flush(y))); }

SIM_INLINE float copysignf(float x, float y) { return __builtin_copysignf(x, y); }
SIM_INLINE double copysign(double x, double y) { return __builtin_copysign(x, y); }
SIM_INLINE float fmaf(float a, float b, float c) { return sim_flush(__builtin_fmaf(sim_flush(a), sim_flush(b), sim_flush(c))); }
SIM_INLINE double fma(double a, double b, double c) { return __builtin_fma(a, b, c); }

SIM_INLINE float ldexpf(float x, int exponent) { return sim_flush(__builtin_ldexpf(sim_flush(x), exponent)); }
SIM_INLINE double ldexp(double x, int exponent) { return __builtin_ldexp(x, exponent); }
SIM_INLINE float frexpf(float x, int* exponent) { return __builtin_frexpf(sim_flush(x), exponent); }
SIM_INLINE double frexp(double x, int* exponent) { return __builtin_frexp(x, exponent); }

// As PTX's max and min: a NaN loses, and -0 is below +0.
SIM_INLINE double fmax(double a, double b) { return a == b ? (__builtin_signbit(a) ? b : a) : __builtin_fmax(a, b); }
SIM_INLINE double fmin(double a, double b) { return -fmax(-a, -b); }
SIM_INLINE float fmaxf(float a, float b) { return fmax(sim_flush(a), sim_flush(b)); }
SIM_INLINE float fminf(float a, float b) { return fmin(sim_flush(a), sim_flush(b)); }

// The float furthest from `exact`, above or below, that is within `ulps` of it. Zeros, infinities
// and powers of two come out exact, as they do on the hardware. No step leaves the binade.
static inline float sim_off_by(double exact, unsigned ulps) {
  const float nearest = sim_flush(exact);
  unsigned bits = sim_bits<unsigned>(nearest);
  if (!(bits & 0x7fffff) || nearest != nearest) return nearest;
  const bool grows = bits * 0x9e3779b1u >> 31;
  const unsigned steps = ulps - (fabs(nearest) != fabs(exact) && (fabs(nearest) > fabs(exact)) == grows);
  const unsigned magnitude = bits & 0x7fffffff;
  if ((grows ? magnitude + steps : magnitude - steps) >> 23 != magnitude >> 23) return nearest;
  return sim_bits<float>(grows ? bits + steps : bits - steps);
}

#define SIM_APPROXIMATE_1(name, ulps) \
  double name(double) asm(#name);     \
  static inline float name##f(float x) { return sim_off_by(name(double(x)), ulps); }
#define SIM_APPROXIMATE_2(name, ulps)     \
  double name(double, double) asm(#name); \
  static inline float name##f(float x, float y) { return sim_off_by(name(double(x), double(y)), ulps); }

SIM_APPROXIMATE_1(acos, 2) SIM_APPROXIMATE_1(acosh, 4) SIM_APPROXIMATE_1(asin, 2) SIM_APPROXIMATE_1(asinh, 3)
SIM_APPROXIMATE_1(atan, 2) SIM_APPROXIMATE_1(atanh, 3) SIM_APPROXIMATE_1(cbrt, 1) SIM_APPROXIMATE_1(cos, 2)
SIM_APPROXIMATE_1(cosh, 2) SIM_APPROXIMATE_1(erf, 2) SIM_APPROXIMATE_1(erfc, 4) SIM_APPROXIMATE_1(exp, 2)
SIM_APPROXIMATE_1(exp2, 2) SIM_APPROXIMATE_1(expm1, 1) SIM_APPROXIMATE_1(log, 1) SIM_APPROXIMATE_1(log10, 2)
SIM_APPROXIMATE_1(log1p, 1) SIM_APPROXIMATE_1(log2, 1) SIM_APPROXIMATE_1(sin, 2) SIM_APPROXIMATE_1(sinh, 3)
SIM_APPROXIMATE_1(tan, 4) SIM_APPROXIMATE_1(tanh, 2) SIM_APPROXIMATE_2(atan2, 3) SIM_APPROXIMATE_2(hypot, 3)

SIM_INLINE double rsqrt(double x) { return 1 / sqrt(x); }
SIM_INLINE float rsqrtf(float x) { return sim_off_by(1 / __builtin_sqrt(x), 2); }
// It multiplies by a reciprocal, which is flushed for a divisor above 2**126.
SIM_INLINE float __fdividef(float a, float b) { return fabsf(b) > 0x1p126f ? a * (0 / b) : sim_off_by(double(a) / b, 2); }
