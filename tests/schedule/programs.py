"""Small programs of a 64 x 48 matrix `x`, another `y`, and a row `v`. Each docstring is its expected schedule.

A line has the work of one launch, what it reads, and what it writes. `new` is any array that the call makes. Then come
the small maps that share the launch, and what they write.
"""

import numpy as np

import cuops


def chain_of_maps(x, y, v):
    """map [64, 48]: x, y, v -> new"""
    return np.exp(x * y + v) - 1


def two_results_of_one_shape(x, y, v):
    """map [64, 48]: x, y -> new, new"""
    return x + y, x - y


def results_of_two_shapes(x, y, v):
    """map [64, 48]: x -> new; 1 box -> new"""
    return x * 2, v * 2


def unused_work(x, y, v):
    """map [48]: v -> new"""
    np.exp(x).sum()
    return -v


def view_of_an_intermediate(x, y, v):
    """map [24, 63]: x, y -> new"""
    return (x * y)[1:, ::2].T + 1


def reshape_across_a_broadcast(x, y, v):
    """
    map [64, 48]: x, v -> new
    map [439]: new -> new
    """
    return (x + v).ravel()[::7] * 2


def stencil(x, y, v):
    """map [62, 46]: x (4 views) -> y"""
    y[1:-1, 1:-1] = x[2:, 1:-1] + x[:-2, 1:-1] + x[1:-1, 2:] + x[1:-1, :-2]


def cheap_stencil_twice(x, y, v):
    """map [62, 48]: x (3 views) -> new"""
    slopes = x[1:] - x[:-1]
    return slopes[1:] - slopes[:-1]


def costly_work_under_shifts(x, y, v):
    """
    map [64, 48]: x -> new
    map [62, 48]: new (3 views) -> new
    """
    waves = np.sin(x)
    return waves[2:] + waves[1:-1] + waves[:-2]


def update_in_place(x, y, v):
    """map [64, 48]: x, y -> x, y"""
    x += y
    y *= x


def update_from_neighbours(x, y, v):
    """
    map [63, 48]: x (2 views) -> new
    map [63, 48]: new -> x
    """
    x[1:] += x[:-1]


def update_from_another_part(x, y, v):
    """map [32, 48]: x -> x"""
    x[:32] = x[32:] * 2


def overwritten_store(x, y, v):
    """map [64, 48]: v -> x"""
    x[...] = y
    x[...] = v


def read_before_a_write(x, y, v):
    """
    map [64, 48]: x -> new
    map [63, 48]: nothing -> x
    """
    doubled = 2 * x
    x[1:] = 0
    return doubled + 1


def both_versions(x, y, v):
    """
    map [64, 48]: x -> new
    map [63, 48]: nothing -> x
    map [64, 48]: new, x -> new
    """
    doubled = 2 * x
    x[1:] = 0
    return doubled + x


def swap(x, y, v):
    """map [64, 48]: y, x -> x, y"""
    x[...], y[...] = y.copy(), x.copy()


def sum_of_a_map(x, y, v):
    """rows [64, 48] along [0, 1]: x, y -> new"""
    return ((x - y) ** 2).sum()


def several_row_statistics(x, y, v):
    """rows [64, 48] along [1]: x -> new, new, new"""
    return x.min(1), x.max(1), x.mean(1)


def layer_norm(x, y, v):
    """rows [64, 48] along [1]: x, v -> new"""
    gaps = x - x.mean(-1, keepdims=True)
    return gaps / np.sqrt((gaps**2).mean(-1, keepdims=True)) * v


def softmax_by_hand(x, y, v):
    """rows [64, 48] along [1]: x -> new"""
    weights = np.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def columns_centred(x, y, v):
    """rows [64, 48] along [0]: x -> new"""
    return x - x.mean(0)


def rows_and_columns(x, y, v):
    """
    rows [64, 48] along [0]: x -> new
    rows [64, 48] along [1]: x -> new
    """
    return x.sum(0), x.sum(1)


def reduction_of_a_reduction(x, y, v):
    """
    rows [64, 48] along [1]: x -> new
    rows [64] along [0]: new -> new
    """
    return np.sqrt((x * x).sum(1)).max()


def scan_of_a_map(x, y, v):
    """rows [64, 48] along [1]: x, v -> new"""
    return np.cumsum(x * v, axis=1) + 1


def weight_gradient(x, y, v):
    """
    rows [64, 48] along [1]: x, y -> new
    rows [4, 48] along [0]: new -> new
    """
    return (y * (x - x.mean(1, keepdims=True))).sum(0)


def unchecked_gather(x, y, v):
    """map [48, 48]: x, v -> new"""
    return cuops.take(x * 2, v.astype(int), axis=0, check=False) + 1


def checked_gather_before_a_write(x, y, v):
    """
    rows [48] along [0]: v -> new, new
    call check_indices: new, new -> new
    map [48, 48]: x, v -> y
    """
    y[:48] = x[v.astype(int)]


def sum_by_index(x, y, v):
    """
    map [48]: v -> new
    call sort_ids: new -> new
    scatter [48, 48]: new, new, new, y -> x
    """
    cuops.index_add(x, v.astype(int), y[:48] * 2, check=False)


def sort_between_maps(x, y, v):
    """
    map [64, 48]: x, y -> new
    call sort: new -> new
    map [64, 48]: new, v -> new
    """
    return np.sort(x + y) * v


def matrix_product(x, y, v):
    """
    call matmul: x, y -> new
    map [48, 48]: new -> new
    """
    return np.tanh(x.T @ y)


def scaled_matrices_times_a_vector(x, y, v):
    """rows [64, 48] along [1]: x, v, y -> new"""
    return 1.5 * x @ v + 1.2 * y @ v


def joined_halves(x, y, v):
    """map [64, 48]: x, y -> new (2 views)"""
    return np.concatenate([x + 1, y * 2])


def stencil_by_roll(x, y, v):
    """map [62, 46]: x (4 views) -> new; 8 boxes -> new"""
    return np.roll(x, 1, 0) + np.roll(x, -1, 0) + np.roll(x, 1, 1) + np.roll(x, -1, 1)


def stencil_by_pad(x, y, v):
    """map [62, 46]: x (4 views) -> new; 8 boxes -> new"""
    padded = np.pad(x, 1, "edge")
    return padded[2:, 1:-1] + padded[:-2, 1:-1] + padded[1:-1, 2:] + padded[1:-1, :-2]


def rolled_stencil_twice(x, y, v):
    """
    map [62, 48]: x (2 views) -> new; 2 boxes -> new
    map [62, 48]: new (2 views) -> new; 2 boxes -> new
    """
    slopes = np.roll(x, 1, 0) - np.roll(x, -1, 0)
    return np.roll(slopes, 1, 0) - np.roll(slopes, -1, 0)


def reduction_of_pieces(x, y, v):
    """
    map [63, 48]: x -> new; 1 box -> new
    rows [64, 48] along [1]: new, y -> new
    """
    return (np.roll(x, 1, 0) * y).sum(1)


def planes_that_share_work(x, y, v):
    """map [64, 48]: x, y -> new (3 views), new"""
    shared = np.exp(x * y)
    colours = np.stack([shared + x, shared - y, shared], -1)
    return colours * 2, colours[..., 1] + colours.sum(-1)


def array_filled_by_slices(x, y, v):
    """map [63, 48]: x (2 views) -> new; 1 box -> new"""
    slopes = np.zeros_like(x)
    slopes[:-1] = x[1:] - x[:-1]
    return slopes * slopes


def padded_scan(x, y, v):
    """
    rows [64, 48] along [1]: x -> new
    map [64]: nothing -> new
    """
    return np.pad(np.cumsum(x, 1), ((0, 0), (1, 0)))


def boundary_that_reads_the_interior(x, y, v):
    """map [62, 46]: x (2 views) -> y; 5 boxes -> y"""
    y[1:-1, 1:-1] = x[2:, 1:-1] + x[1:-1, 2:]
    y[0, :] = 0
    y[:, -1] = y[:, -2]
    y[0, 0] = 1


def boundary_of_an_update_in_place(x, y, v):
    """
    map [64, 48]: x, y -> x
    map [63]: x -> x; 2 boxes -> x
    """
    x += y
    x[:, 0] = x[:, 1]
    x[0] = x[1]


def steps_from_neighbours(x, y, v):
    """
    map [62, 48]: x (2 views) -> new; 2 boxes -> new
    map [62, 48]: new (2 views) -> new; 2 boxes -> new
    map [62, 48]: new (2 views) -> x
    """
    for _ in range(3):
        x[1:-1] = np.sin(x[2:] + x[:-2])


def staggered_grid(x, y, v):
    """map [63, 47]: x (2 views), v, y (2 views) -> new, new; 2 boxes -> new, new"""
    return (x[1:] - x[:-1]) * v, y[:, 1:] - y[:, :-1]


def invariant_of_a_loop(x, y, v):
    """
    rows [64, 48] along [1]: y, x -> new, new
    rows [64, 48] along [0]: new, new -> new
    rows [64, 48] along [1]: new, new -> new
    """
    weights = np.sin(y)
    for axis in (1, 0, 1):
        x = np.cumsum(x * weights, axis)
    return x


def nothing_to_do(x, y, v):
    """"""
    return x.T[1:]
