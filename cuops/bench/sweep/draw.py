"""The everyday ranges that a sweep draws from."""

import dataclasses
import math
from collections.abc import Collection, Sequence
from typing import TypeVar

import numpy as np

from cuops import layout
from cuops.backends import HostArray
from cuops.bench.checks import Check, assert_near, widened
from cuops.bench.inputs import ArraySpec, Specs, normal
from cuops.bench.spellings import EAGER_PEERS, ArrayFunction
from cuops.bench.workload import Limits, Workload
from cuops.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, DType
from cuops.layout import Shape

FLOATS = {dtype.name: dtype for dtype in (FLOAT32, FLOAT64, FLOAT16, BFLOAT16)}
_SHARES = {FLOAT32: 5, FLOAT64: 2, FLOAT16: 2, BFLOAT16: 1}
_VOCABULARIES = (32_000, 50_257, 128_256)

Choice = TypeVar("Choice")


def _rising(spec: ArraySpec, rng: np.random.Generator) -> HostArray:
    return np.linspace(-2, 2.01, spec.shape[-1])


def _constant(spec: ArraySpec, rng: np.random.Generator) -> HostArray:
    return np.full(1, 1 / 1024)


def _in_double(spelled: ArrayFunction, arguments: Sequence[HostArray], result: HostArray) -> None:
    expected = np.asarray(spelled(np, *map(widened, arguments), out=None))
    if result.dtype.kind != "i":
        # A sum is rounded in proportion to its terms, which may cancel.
        assert_near(result.reshape(expected.shape), expected, np.abs(expected).mean() + 1e-3)
    elif not np.array_equal(result.reshape(expected.shape), expected):
        raise AssertionError("its result differs from NumPy's")


class Draw:
    """A draw makes the choices of one call, and notes in `words` those that its shape does not show."""

    def __init__(self, op: str, number: int, rng: np.random.Generator, size: int, floats: Sequence[DType]) -> None:
        self.op, self._rng, self.words = op, rng, [f"#{number}"]
        self.dtype = self.one_of([dtype for dtype in floats for _ in range(_SHARES[dtype])])
        self.elements = size // self.dtype.itemsize

    def one_of(self, choices: Sequence[Choice]) -> Choice:
        return choices[int(self._rng.integers(len(choices)))]

    def named(self, *choices: str) -> str:
        """The empty word stands for the usual case."""
        self.words += filter(None, [word := self.one_of(choices)])
        return word

    def extent(self, least: int, most: int) -> int:
        """The extent is log-uniform, and is a power of two, a multiple of 8, a prime or any number, equally often."""
        most = max(min(most, self.elements // 4), 1)
        drawn = round(math.exp(self._rng.uniform(math.log(min(least, most)), math.log(most))))
        primes = (n for n in range(drawn, 1, -1) if all(n % d for d in range(2, math.isqrt(n) + 1)))
        return self.one_of([1 << drawn.bit_length() - 1, drawn - drawn % 8 or drawn, next(primes, drawn), drawn])

    def row_length(self) -> int:
        kind = self.one_of(["short", "usual", "usual", "usual", "long", "vocabulary"])
        if kind == "vocabulary":
            return min(self.one_of(_VOCABULARIES), self.elements // 4)
        return self.extent(*{"short": (2, 64), "usual": (64, 16_384), "long": (16_384, 2**22)}[kind])

    def rows(self, length: int | None = None) -> Shape:
        length = length or self.row_length()
        return max(self.elements // length, 1), length

    def images(self) -> Shape:
        """The images have 1 to 5 channels, on the last axis."""
        image = (self.extent(28, 1024), self.extent(28, 1024), self.one_of([1, 2, 3, 3, 4, 5]))
        while math.prod(image) > self.elements:
            image = (image[0] // 2 + 1, image[1] // 2 + 1, image[2])
        return self.elements // math.prod(image), *image

    def shape_and_axis(self) -> tuple[Shape, int]:
        kind = self.one_of(["last", "last", "last", "first", "first", "middle", "images"])
        if kind == "middle":
            inner = self.extent(2, 1024)
            length = self.extent(2, min(self.elements // inner, 1024))
            shape: Shape = (max(self.elements // (inner * length), 1), length, inner)
        else:
            shape = self.images() if kind == "images" else self.rows()
        axis = {"last": 1, "first": 0, "middle": 1}.get(kind, self.one_of([1, 3]))
        self.words.append(f"axis-{axis}")
        return shape, axis

    def data(self, shape: Shape) -> ArraySpec:
        kind = self.named("", "", "", "", "rising", "constant")
        return ArraySpec(shape, self.dtype, values={"": normal, "rising": _rising, "constant": _constant}[kind])

    def view(self, spec: ArraySpec) -> ArraySpec:
        """Now and then, the array becomes a part of a larger array."""
        if self.named("", "", "", "", "sliced") == "":
            return spec
        wider = (*spec.shape[:-2], *(extent + 1 for extent in spec.shape[-2:]))
        wider = (*wider[:-1], spec.shape[-1]) if spec.shape[-1] < 64 else wider
        return dataclasses.replace(spec, steps=layout.dense_strides(wider, 1), offset=1)

    def call(
        self,
        arguments: Specs,
        result: ArraySpec,
        function: ArrayFunction,
        spelled: ArrayFunction,
        limits: Limits,
        *,
        peers: Collection[str] = EAGER_PEERS,
        check: Check = _in_double,
        needed_bytes: int | None = None,
    ) -> Workload:
        """Every contender makes its own result, as in a user's program."""
        return Workload(
            self.op,
            " ".join(self.words),
            self.dtype,
            1,
            lambda rows, dtype: [*arguments, result],
            lambda *arrays, out: function(*arrays),
            lambda xp, *arrays, out: spelled(xp, *arrays, out=None),
            check,
            limits,
            is_capturable=False,
            peers=peers,
            traffic=(lambda rows: needed_bytes) if needed_bytes else None,
        )
