// The C library functions that both platforms forward, for float and double.
// The including file defines how; there is no include guard because this is only a list.

CUOPS_EXACT_1(ceil)
CUOPS_EXACT_1(fabs)
CUOPS_EXACT_1(floor)
CUOPS_EXACT_1(rint)
CUOPS_EXACT_1(sqrt)
CUOPS_EXACT_1(trunc)
CUOPS_EXACT_2(copysign)
CUOPS_EXACT_2(fmod)

CUOPS_INEXACT_1(acos)
CUOPS_INEXACT_1(acosh)
CUOPS_INEXACT_1(asin)
CUOPS_INEXACT_1(asinh)
CUOPS_INEXACT_1(atan)
CUOPS_INEXACT_1(atanh)
CUOPS_INEXACT_1(cbrt)
CUOPS_INEXACT_1(cos)
CUOPS_INEXACT_1(cosh)
CUOPS_INEXACT_1(erf)
CUOPS_INEXACT_1(erfc)
CUOPS_INEXACT_1(log10)
CUOPS_INEXACT_1(log1p)
CUOPS_INEXACT_1(log2)
CUOPS_INEXACT_1(sin)
CUOPS_INEXACT_1(sinh)
CUOPS_INEXACT_1(tan)
CUOPS_INEXACT_2(atan2)

// For float, the CPU has its own versions of these, which vectorise.
CUOPS_COMMON_1(exp2)
CUOPS_COMMON_1(expm1)
CUOPS_COMMON_1(tanh)

#undef CUOPS_EXACT_1
#undef CUOPS_EXACT_2
#undef CUOPS_INEXACT_1
#undef CUOPS_INEXACT_2
#undef CUOPS_COMMON_1
