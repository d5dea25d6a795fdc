"""Steps of machine learning."""

import numpy as np

from cuops.backends import Array
from cuops.bench.programs.program import Inputs, program
from cuops.bench.spellings import Library


def _floats(make: Inputs, *shape: int) -> Array:
    return make.uniform(*shape, low=-1, dtype=np.float32)


@program(lambda make, n: (make.uniform(n, 16), make.uniform(12, 16), 3), (300, 20_000, 500_000))
def k_means(xp: Library, points: Array, centres: Array, steps: int) -> Array:
    for _ in range(steps):
        distances = ((points[:, None, :] - centres[None, :, :]) ** 2).sum(axis=2)
        members = distances.argmin(axis=1)[:, None] == xp.arange(len(centres))
        weights = members.astype(points.dtype)
        centres = (weights.T @ points) / xp.maximum(weights.sum(axis=0), 1)[:, None]
    return centres


@program(lambda make, n: (_floats(make, n, 512), _floats(make, 512), _floats(make, 512)), (9, 2000, 65536))
def neural_layer(xp: Library, x: Array, gain: Array, bias: Array) -> Array:
    normed = (x - x.mean(axis=-1, keepdims=True)) / xp.sqrt(x.var(axis=-1, keepdims=True) + 1e-5) * gain + bias
    hidden = x + 0.5 * normed * (1 + xp.tanh(0.7978845608 * (normed + 0.044715 * normed**3)))
    scores = xp.exp(hidden - hidden.max(axis=-1, keepdims=True))
    return scores / scores.sum(axis=-1, keepdims=True)


class Adam:
    def __init__(self, inputs: Inputs, n: int) -> None:
        self.mean, self.square = inputs.uniform(n, n, dtype=np.float32), inputs.uniform(n, n, dtype=np.float32)
        self.steps = 0

    def update(self, xp: Library, weights: Array, gradient: Array) -> None:
        self.steps += 1
        self.mean = 0.9 * self.mean + 0.1 * gradient
        self.square = 0.999 * self.square + 0.001 * gradient**2
        mean, square = self.mean / (1 - 0.9**self.steps), self.square / (1 - 0.999**self.steps)
        weights -= 1e-3 * mean / (xp.sqrt(square) + 1e-8)


@program(lambda make, n: (Adam(make, n), _floats(make, n, n), _floats(make, n, n)), (70, 1000, 6000))
def adam_steps(xp: Library, optimiser: Adam, weights: Array, gradient: Array) -> None:
    for _ in range(4):
        optimiser.update(xp, weights, gradient)
