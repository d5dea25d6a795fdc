"""The public names and their signatures, as text. ``python -m tests.public_surface`` prints today's."""

import importlib
import inspect

MODULES = ("cuops", "cuops.ops", "cuops.tile", "cuops.recsys", "cuops.torch")


def spelled(function):
    parameters = inspect.signature(function).parameters.values()
    return str(inspect.Signature([own.replace(annotation=own.empty) for own in parameters if own.name != "self"]))


def lines_of(module_name):
    module = importlib.import_module(module_name)
    for name in sorted(module.__all__):
        value, label = getattr(module, name), f"{module_name}.{name}"
        if inspect.isclass(value) and not issubclass(value, Exception):
            # These two are only ever returned, or used as a base.
            yield label + ("" if name in ("Plan", "MapOp") else spelled(value.__init__))
            if name.endswith("Op"):
                yield from [f"{label}.forward{spelled(value.forward)}"] if hasattr(value, "forward") else []
            else:
                methods = inspect.getmembers(value, inspect.isroutine)
                yield from (f"{label}.{own}{spelled(method)}" for own, method in methods if own[0] != "_")
        else:
            yield label + (spelled(value) if inspect.isfunction(value) else "")


if __name__ == "__main__":
    print(*(line for name in MODULES for line in lines_of(name)), sep="\n")
