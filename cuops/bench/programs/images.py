"""Image filters."""

import numpy as np

from cuops.backends import Array
from cuops.bench.programs.program import program
from cuops.bench.spellings import Library


@program(lambda make, n: (make.uniform(n, n, 3, dtype=np.float32),), (70, 1200, 6000))
def edges(xp: Library, photo: Array) -> Array:
    grey = 0.299 * photo[..., 0] + 0.587 * photo[..., 1] + 0.114 * photo[..., 2]
    smooth_rows = grey[:-2] + 2 * grey[1:-1] + grey[2:]
    smooth_columns = grey[:, :-2] + 2 * grey[:, 1:-1] + grey[:, 2:]
    across, down = smooth_rows[:, 2:] - smooth_rows[:, :-2], smooth_columns[2:] - smooth_columns[:-2]
    strength = xp.sqrt(across**2 + down**2)
    return xp.clip(strength / strength.max() * 2, 0, 1)


@program(lambda make, n: (make.uniform(n, n, dtype=np.float32), 0.7), (70, 1000, 6000))
def sharpen(xp: Library, image: Array, amount: float) -> Array:
    taps = [1, 4, 6, 4, 1]
    padded = xp.pad(image, 2, mode="edge")
    rows, columns = image.shape
    blurred = xp.zeros_like(image)
    for i in range(5):
        for j in range(5):
            blurred += taps[i] * taps[j] / 256 * padded[i : i + rows, j : j + columns]
    return xp.clip(image + amount * (image - blurred), 0, 1)
