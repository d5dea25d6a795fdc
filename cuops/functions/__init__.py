"""The NumPy-like functions."""

from cuops.functions import arithmetic
from cuops.functions.factory import ELEMENTWISE

__all__ = ["ELEMENTWISE", "arithmetic"]
