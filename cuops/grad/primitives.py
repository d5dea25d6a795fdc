"""What a call of one of cuops' primitives does under `grad`, whether a function makes it or an op class."""

from collections.abc import Sequence

from cuops.backends import Array
from cuops.functions.factory import PRIMITIVE_OF
from cuops.grad.dispatch import by_rule, delivered
from cuops.grad.neural import DEFINITIONS
from cuops.grad.table import name_of
from cuops.grad.tape import plain, unread
from cuops.primitives.elementwise import Elementwise
from cuops.primitives.primitive import AnyPrimitive
from cuops.tracing.origins import UsersObject

# Of the functions that share a primitive, this has the first.
_FUNCTION_OF = {primitive: function for function, primitive in reversed(PRIMITIVE_OF.items())}


def called(primitive: AnyPrimitive, options: UsersObject, operands: Sequence[Array], out: Array) -> Array:
    """Return NotImplemented if there is no rule for that call."""
    if primitive.check_operands:
        primitive.described([*map(unread, operands), unread(out)])
    declared = primitive.declared or primitive
    if isinstance(declared, Elementwise):
        (dtype, casting), (*inputs, mask) = options, operands
        return delivered(_mapped(declared, inputs, dtype), out, mask, casting)
    if declared in DEFINITIONS:
        if hasattr(options, "check") and not getattr(declared, "updates_first", False):
            # The kernels check the indices, with their own errors.
            primitive.call(options._replace(check=True), *map(plain, operands))
        return delivered(DEFINITIONS[declared](options, *operands), out)
    defaults = getattr(options, "_field_defaults", {})
    chosen = options._asdict() if options else {}
    keywords = {name: value for name, value in chosen.items() if name not in defaults or value is not defaults[name]}
    return delivered(_as_its_function(declared, operands, keywords), out)


def _mapped(primitive: Elementwise, inputs: Sequence[Array], dtype: object) -> Array:
    if primitive.in_numpy:
        return primitive.in_numpy(*inputs) if dtype is None else NotImplemented
    count = len(primitive.operands)
    numbers = dict(zip(primitive.numbers, inputs[count:], strict=True))
    return _as_its_function(primitive, inputs[:count], numbers if dtype is None else {**numbers, "dtype": dtype})


def _as_its_function(primitive: AnyPrimitive, operands: Sequence[Array], keywords: dict[str, Array]) -> Array:
    """A function of cuops' shares the rule of its namesake in NumPy or SciPy."""
    function = _FUNCTION_OF.get(primitive)
    return by_rule(name_of(function), function, tuple(operands), keywords) if function else NotImplemented
