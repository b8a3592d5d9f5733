"""Features of a polynomial that are easier to learn its roots from than its coefficients."""

from collections.abc import Iterator

import numpy as np

from nofluke.data.rows import Array


def by_degree(coefficients: Array) -> Iterator[tuple[int, Array, Array]]:
    """Each degree among left-padded coefficients, with its rows and their coefficients without padding."""
    degrees = coefficients.shape[1] - 1 - (coefficients != 0).argmax(axis=1)
    for degree in np.unique(degrees).tolist():
        rows = np.flatnonzero(degrees == degree)
        yield degree, rows, coefficients[rows, -(degree + 1) :]


def sturm_recurrence(coefficients: Array) -> Array:
    """The quotients of Euclid's algorithm on p and p', and the degree one-hot.

    Each division gives p[k-1] = (x - a[k])·p[k] - b[k]²·p[k+1]. Where two roots nearly meet, they
    move like the square root of the coefficients, but only in proportion to a and b. Like Newton's
    power sums, this is a fixed number of arithmetic steps, and approximates no root.
    """
    length = coefficients.shape[1] - 1
    a, b, degrees = np.zeros((3, len(coefficients), length))
    for degree, rows, current in by_degree(coefficients):
        degrees[rows, degree - 1] = 1
        following = current[:, :-1] * np.arange(degree, 0, -1) / degree
        for k in range(degree):
            remainder = current[:, 1:] - np.pad(following[:, 1:], ((0, 0), (0, 1)))
            a[rows, k] = -remainder[:, 0]
            remainder = remainder[:, 1:] - remainder[:, :1] * following[:, 1:]
            if k < degree - 1:
                # Rounding, or a repeated root, can leave b² at or below zero.
                square = np.maximum(-remainder[:, :1], 1e-12)
                b[rows, k] = np.sqrt(square[:, 0])
                current, following = following, -remainder / square
    return np.nan_to_num(np.concatenate([a, b, degrees], axis=1)).clip(-1, 1)
