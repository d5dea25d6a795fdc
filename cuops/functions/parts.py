"""The sign, the size and the real and imaginary parts of a number."""

import dataclasses

import numpy as np

from cuops.dtypes import common, like, to_real
from cuops.functions.factory import X1_X2, binary, declarer, unary
from cuops.kernels import functors
from cuops.primitives.elementwise import ALL_KINDS, COPY_DECLARATION, Bound

__all__ = [
    "abs",
    "absolute",
    "angle",
    "conj",
    "conjugate",
    "copysign",
    "fabs",
    "imag",
    "negative",
    "positive",
    "real",
    "sign",
    "signbit",
]

_declare = declarer("parts.cuh")

negative = unary(_declare("negative", "Negative", like(np.negative), kinds=ALL_KINDS), "Return ``-x``.")
positive = unary(
    dataclasses.replace(COPY_DECLARATION, name="positive", types=like(np.positive)), "Return ``+x``, a copy."
)
abs = absolute = unary(
    _declare("abs", functors.ABS, like(np.absolute), kinds=ALL_KINDS, bound=Bound(complex_ulps=4)),
    "Return the absolute value, or the modulus of a complex number. The lowest integer stays as it is.",
)
fabs = unary(_declare("fabs", functors.ABS, like(np.fabs)), "Return the absolute value, as a float.")
sign = unary(_declare("sign", "Sign", like(np.sign)), "Return -1, 0 or 1, or NaN for NaN.")
signbit = unary(
    _declare("signbit", "SignBit", like(np.signbit), reads_signs=True),
    "Return whether the sign bit is set, as it is in -0.",
)
copysign = binary(
    _declare("copysign", "CopySign", like(np.copysign), X1_X2, reads_signs=True), "Return `x1` with the sign of `x2`."
)

real = unary(_declare("real", "Real", to_real(common), kinds=ALL_KINDS), "Return a copy of the real part.")
imag = unary(_declare("imag", "Imag", to_real(common), kinds=ALL_KINDS), "Return a copy of the imaginary part.")
conj = conjugate = unary(
    _declare("conj", functors.CONJ, like(np.conjugate), kinds=ALL_KINDS), "Return the complex conjugate."
)
angle = unary(
    _declare(
        "angle",
        "Angle",
        to_real(like(np.exp)),
        cost="heavy",
        kinds="fc",
        library_dtypes="fd",
        bound=Bound(4, complex_ulps=4),
    ),
    "Return the argument of a complex number, in radians from -pi to pi.",
)
