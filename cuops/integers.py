"""Rounding whole numbers: quotients upward, and sizes to powers of two."""


def powers_of_two(first: int, last: int) -> tuple[int, ...]:
    return tuple(1 << power for power in range(first.bit_length() - 1, last.bit_length()))


def next_power_of_two(number: int) -> int:
    return 1 << max(number - 1, 0).bit_length()


def power_of_two_within(number: int) -> int:
    """The largest that is not above it, and at least 1."""
    return 1 << max(number, 1).bit_length() - 1


def ceil_divide(a: int, b: int) -> int:
    return -(-a // b)
