// The margin losses. The slope at a hinge is 0, and NaN reaches both the loss and the slope.
// A gradient is scaled by `dy`, the upstream one, and by `scale`, which carries a mean's count.
#pragma once

#include "core/traits.cuh"

namespace cuops {

template <class T> CUOPS_INLINE T hinge(T h) { return h <= 0 ? T(0) : h; }
template <class T> CUOPS_INLINE T hinge_slope(T h) { return h > 0 ? T(1) : hinge(h); }

struct MarginRankingLoss {
  template <class T> CUOPS_INLINE T operator()(T x1, T x2, T y, T margin) const { return hinge(margin - y * (x1 - x2)); }
};

// By x1. That by x2 is its negative.
struct MarginRankingSlope {
  template <class T>
  CUOPS_INLINE T operator()(T x1, T x2, T y, T margin, T dy, T scale) const {
    return T(0) - y * hinge_slope(MarginRankingLoss{}(x1, x2, y, margin)) * (dy * scale);
  }
};

struct MarginRankingSlopes {
  template <class T>
  CUOPS_INLINE void operator()(T x1, T x2, T y, T margin, T dy, T scale, T& dx1, T& dx2) const {
    dx1 = MarginRankingSlope{}(x1, x2, y, margin, dy, scale);
    dx2 = T(0) - dx1;
  }
};

struct MarginRankingLossAndSlopes {
  template <class T>
  CUOPS_INLINE void operator()(T x1, T x2, T y, T margin, T dy, T scale, T& loss, T& dx1, T& dx2) const {
    loss = MarginRankingLoss{}(x1, x2, y, margin);
    MarginRankingSlopes{}(x1, x2, y, margin, dy, scale, dx1, dx2);
  }
};

struct HingeEmbeddingLoss {
  template <class T>
  CUOPS_INLINE T operator()(T x, T y, T margin) const {
    const T apart = hinge(margin - x);
    return y > 0 ? x : y == y ? apart : y;
  }
};

struct HingeEmbeddingSlope {
  template <class T>
  CUOPS_INLINE T operator()(T x, T y, T margin, T dy, T scale) const {
    const T loss = HingeEmbeddingLoss{}(x, y, margin);
    const T apart = T(0) - hinge_slope(loss);
    return ((y > 0) & (loss == loss) ? T(1) : apart) * (dy * scale);
  }
};

struct HingeEmbeddingLossAndSlope {
  template <class T>
  CUOPS_INLINE void operator()(T x, T y, T margin, T dy, T scale, T& loss, T& dx) const {
    loss = HingeEmbeddingLoss{}(x, y, margin);
    dx = HingeEmbeddingSlope{}(x, y, margin, dy, scale);
  }
};

}  // namespace cuops
