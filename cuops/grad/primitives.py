"""Finding the rule of a primitive that is called without its function, as an op class calls it."""

import dataclasses
import functools
import inspect
from collections.abc import Sequence

from cuops.functions.factory import PRIMITIVE_OF
from cuops.grad import calls
from cuops.grad.memory import Value
from cuops.grad.tape import Function, plain
from cuops.primitives.primitive import AnyPrimitive

# In these, an op's copy of a primitive differs from the one that was declared.
_OF_AN_OP = {"name", "operands", "kernels", "check_operands", "tunes"}


def called(primitive: AnyPrimitive, options: Value, operands: Sequence[Value], out: Value) -> Value:
    """Return NotImplemented if no function makes that call."""
    if (function := _function_of(primitive)) is None:
        return NotImplemented
    # An op refuses other shapes than its own.
    primitive.described([*map(plain, operands), plain(out)])
    given = dict(zip(PRIMITIVE_OF[function].operand_names, operands, strict=True))
    given |= (
        options._asdict() if hasattr(options, "_asdict") else dict(zip(("dtype", "casting"), options, strict=False))
    )
    given = {name: value for name, value in (given | {"out": out}).items() if value is not None}
    args, kwargs = [], {}
    for name, parameter in inspect.signature(function).parameters.items():
        value = given.pop(name, parameter.default)
        if value is parameter.empty:
            return NotImplemented
        if parameter.default is parameter.empty or parameter.kind is parameter.POSITIONAL_ONLY:
            args.append(value)
        elif value is not parameter.default and not (type(value) is str and value == parameter.default):
            kwargs[name] = value
    defaults = getattr(options, "_field_defaults", {})
    if any(name not in defaults or value != defaults[name] for name, value in given.items()):
        return NotImplemented
    return calls.call(function, *args, **kwargs)


@functools.lru_cache(maxsize=256)
def _function_of(primitive: AnyPrimitive) -> Function | None:
    names = [field.name for field in dataclasses.fields(primitive) if field.name not in _OF_AN_OP]
    for function, declared in PRIMITIVE_OF.items():
        if type(declared) is type(primitive) and all(getattr(declared, n) is getattr(primitive, n) for n in names):
            return function
    return None
