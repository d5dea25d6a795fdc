// The hinge of the margin losses. The slope at it is 0, and NaN reaches both the loss and the slope.
#pragma once

#include "core/traits.cuh"

namespace cuops {

template <class T> CUOPS_INLINE T hinge(T h) { return h <= 0 ? T(0) : h; }
template <class T> CUOPS_INLINE T hinge_slope(T h) { return h > 0 ? T(1) : hinge(h); }

struct Hinge {
  template <class T> CUOPS_INLINE T operator()(T h) const { return hinge(h); }
};

struct HingeSlope {
  template <class T> CUOPS_INLINE T operator()(T h) const { return hinge_slope(h); }
};

}  // namespace cuops
