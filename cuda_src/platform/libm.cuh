// The C library functions that both platforms forward, for float and double.
// The including file defines how; there is no include guard because this is only a list.

CUOPS_FORWARD_1(fabs)
CUOPS_FORWARD_1(floor)
CUOPS_FORWARD_1(trunc)
CUOPS_FORWARD_2(copysign)
CUOPS_FORWARD_2(fmod)
CUOPS_FORWARD_2(pow)

#undef CUOPS_FORWARD_1
#undef CUOPS_FORWARD_2
