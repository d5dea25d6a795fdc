"""cuops' functions as PyTorch operators, with autograd. `cuops.torch.nn` has modules that use them.

They are ``torch.library`` operators under ``torch.ops.cuops``, so ``torch.compile(fullgraph=True)`` takes them.
Values and dtypes are those of the cuops functions of the same names. Results are contiguous.
"""

# Each module lists its own names.
# ruff: noqa: F403
from cuops.torch import arithmetic, embedding, losses, neural, nn, rows
from cuops.torch.arithmetic import *
from cuops.torch.embedding import *
from cuops.torch.functions import function
from cuops.torch.losses import *
from cuops.torch.neural import *
from cuops.torch.rows import *

__all__ = ["function", "nn"]
__all__ += arithmetic.__all__
__all__ += embedding.__all__
__all__ += losses.__all__
__all__ += neural.__all__
__all__ += rows.__all__
