"""Running a map with a config of the test's choosing."""

from cuops.ops import MapOp


def with_config(declaration, config, **options):
    def forced(kernel):
        return type(kernel.__name__, (kernel,), {"default_config": lambda self, device: config})

    defaults = MapOp(declaration).default_kernel_map
    return MapOp(declaration, kernel_map={role: forced(kernel) for role, kernel in defaults.items()}, **options)
