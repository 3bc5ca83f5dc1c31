"""Kernels that gather groups of like patches, and filter each under a prior of its own.

A plane is flat float32: (slices, lines, pitch), with room after it for a vector. A patch is its first pixel's place.
"""

import numpy as np

from debolt.runtime.arrays import Array
from debolt.runtime.compilation import SIDE, WIDTH, kernel
from debolt.runtime.simd import (
    add_patch,
    aligned_zeros,
    bit_count,
    greater,
    interleaved,
    keep,
    largest,
    load,
    load_patch,
    lowest_bit,
    repeat,
    store,
)

# Numba's cache watches this file alone. A test holds this to simd.py, so that a change there recompiles.
SIMD_CHECKSUM = "92262e11164c"

_BISECTIONS = 14


@kernel
def match(plane: Array, shape: tuple, references: Array, radius: int, depth: int, groups: Array) -> None:
    """Fill each row of `groups` with the patches that are most like a reference, which is one of them.

    They are sought in 64 columns, and as far as `radius` lines and `depth` slices away. shape: (slices, lines, pitch).
    """
    slices, lines, pitch = shape
    down, across = min(2 * radius + 1, lines - SIDE + 1), min(WIDTH, pitch - SIDE + 1)
    deep, size = min(2 * depth + 1, slices), groups.shape[1]
    distances, starts, outside = aligned_zeros(deep * down * WIDTH), np.empty(deep * down, np.int64), -2 << (across - 1)
    for group in range(len(references)):
        reference = references[group]
        level, line, column = reference // (lines * pitch), reference // pitch % lines, reference % pitch
        front, top = max(min(level - depth, slices - deep), 0), max(min(line - radius, lines - SIDE + 1 - down), 0)
        left, high = max(min(column - WIDTH // 2, pitch - SIDE + 1 - across), 0), np.float32(1e-30)
        for row in range(len(starts)):
            starts[row] = at = ((front + row // down) * lines + top + row % down) * pitch + left
            sums = repeat(0)
            for i in range(SIDE):
                for j in range(SIDE):
                    gap = load(plane, at + i * pitch + j) - repeat(plane[np.uint64(reference + i * pitch + j)])
                    sums = sums + gap * gap
            high = max(high, largest(keep(~outside, sums)))
            store(distances, row * WIDTH, sums + keep(outside, repeat(np.inf)) + repeat(1e-20))
        distances[((level - front) * down + line - top) * WIDTH + column - left] = 0
        low, high = np.float32(1e-21), np.float32(1.01) * high + np.float32(1e-19)
        for step in range(_BISECTIONS):
            middle, count = np.sqrt(low) * np.sqrt(high) if step else high * np.float32(1e-4), 0
            for row in range(len(starts)):
                count += bit_count(greater(repeat(middle), load(distances, row * WIDTH)))
            low, high = (low, middle) if count >= size else (middle, high)
            if count == size:
                break
        count = 0
        for surely in (True, False):
            for row in range(len(starts)):
                near = greater(repeat(low), load(distances, row * WIDTH))
                waiting = near if surely else greater(repeat(high), load(distances, row * WIDTH)) & ~near
                while waiting and count < size:
                    groups[group, count] = starts[row] + lowest_bit(waiting)
                    waiting, count = waiting & (waiting - 1), count + 1


@kernel
def filtered(planes: tuple, pitch: int, groups: Array, noise: Array, window: Array, sums: tuple) -> None:
    """Add each group's posterior means, weighted by about their precision, to the planes of `sums`.

    planes: the noisy image, a guess at the clean one, and the noise's variance.
    noise: (64 + 1, 64), its correlations within a patch and then their Cholesky pivots.
    sums: of the means, the weights and, unless that plane is empty, the variances.

    A group's prior is the Gaussian that its patches of the guess have (Lebrun, Buades and Morel, 2013). With no guess,
    each patch is a ridge regression on the others, with noise added to make up for its own (Herbreteau and Kervrann).
    """
    (noisy, guess, variances), (means, weights, spreads), size = planes, sums, groups.shape[1]
    prior, residuals, gram, spare = _square(), _square(), _square(), _square()
    white, pivots = noise[1] == 0 and noise[SIDE] == 0, np.ones(WIDTH, np.float32)
    for group in groups:
        _centred_patches(noisy, pitch, group, residuals)
        _centred_patches(guess if len(guess) else noisy, pitch, group, prior)
        variance = np.float32(0)
        for at in group:
            variance += variances[at + (SIDE // 2) * (pitch + 1)] / size
        if len(guess):
            _multiply(prior, prior, size, WIDTH, gram)
            pull = ridge = np.float32(size * variance)
            for row in range(0, WIDTH * WIDTH, WIDTH):
                store(gram, row, load(gram, row) + repeat(ridge) * load(noise, row))
            store(pivots, 0, repeat(ridge) * load(noise, WIDTH * WIDTH))
            _transpose(residuals, spare)
            freedom = _solve(gram, WIDTH, residuals, pivots)
            if not white:
                _multiply(noise, residuals, WIDTH, WIDTH, spare)
                residuals, spare = spare, residuals
            _transpose(residuals, spare)
        else:
            _transpose(prior, spare)
            _multiply(prior, prior, WIDTH, size, gram)
            pull, ridge = np.float32(1.5 * WIDTH * variance), np.float32(0.5 * WIDTH * variance)
            for row in range(size):
                gram[row * (WIDTH + 1)] += ridge
            pivots[:] = ridge
            freedom = _solve(gram, size, residuals, pivots)
        weight = load(window, 0) * repeat(1 / (1 + freedom))
        for row in range(size):
            mean = load_patch(noisy, group[row], pitch) - repeat(pull) * load(residuals, row * WIDTH)
            add_patch(means, group[row], pitch, weight * mean)
            add_patch(weights, group[row], pitch, weight)
            if len(spreads):
                add_patch(spreads, group[row], pitch, weight * repeat(variance * (freedom / WIDTH + 1 / size)))


@kernel
def _square() -> Array:
    return aligned_zeros(WIDTH * WIDTH)


@kernel
def _centred_patches(plane: Array, pitch: int, group: Array, rows: Array) -> None:
    mean = repeat(0)
    for row in range(len(group)):
        patch = load_patch(plane, group[row], pitch)
        store(rows, row * WIDTH, patch)
        mean = mean + patch * repeat(1 / len(group))
    for row in range(WIDTH):
        store(rows, row * WIDTH, load(rows, row * WIDTH) - mean if row < len(group) else repeat(0))


@kernel
def _transpose(square: Array, spare: Array) -> None:
    """Six perfect shuffles."""
    for _ in range(6):
        for row in range(WIDTH // 2):
            first, second = interleaved(load(square, row * WIDTH), load(square, (row + WIDTH // 2) * WIDTH))
            store(spare, 2 * row * WIDTH, first)
            store(spare, (2 * row + 1) * WIDTH, second)
        square, spare = spare, square


@kernel
def _multiply(left: Array, right: Array, count: int, size: int, product: Array) -> None:
    """The first `size` rows of leftᵀ right, over `count` rows of each. Four at a time fill the registers."""
    for j in range(0, size, 4):
        first = second = third = fourth = repeat(0)
        for i in range(count):
            row, at = load(right, i * WIDTH), i * WIDTH + j
            first, second = first + repeat(left[np.uint64(at)]) * row, second + repeat(left[np.uint64(at + 1)]) * row
            third = third + repeat(left[np.uint64(at + 2)]) * row
            fourth = fourth + repeat(left[np.uint64(at + 3)]) * row
        store(product, j * WIDTH, first)
        store(product, (j + 1) * WIDTH, second)
        store(product, (j + 2) * WIDTH, third)
        store(product, (j + 3) * WIDTH, fourth)


@kernel
def _solve(gram: Array, size: int, rows: Array, pivots: Array) -> float:
    """rows becomes gram⁻¹ rows, by Cholesky. Gives about the degrees of freedom that the signal has.

    `pivots` are those of the noise alone, which the true ones can't be under. They are used up.
    """
    freedom = rounding = np.float32(0)
    for j in range(size):
        rounding += np.float32(1e-6) * gram[j * (WIDTH + 1)]  # A smaller ridge would be lost in float32.
    for j in range(size):
        gram[j * (WIDTH + 1)] += rounding
        pivots[j] += rounding
    for j in range(size):
        factor, solved = load(gram, j * WIDTH), load(rows, j * WIDTH)
        for i in range(j):
            entry = repeat(gram[np.uint64(i * WIDTH + j)])
            factor, solved = factor - entry * load(gram, i * WIDTH), solved - entry * load(rows, i * WIDTH)
        store(gram, j * WIDTH, factor)
        pivot = max(gram[np.uint64(j * (WIDTH + 1))], pivots[j])
        freedom, pivots[j] = freedom + np.float32(1) - pivots[j] / pivot, np.float32(1) / np.sqrt(pivot)
        store(gram, j * WIDTH, factor * repeat(pivots[j]))
        store(rows, j * WIDTH, solved * repeat(pivots[j]))
    for j in range(size - 1, -1, -1):
        solved, other = load(rows, j * WIDTH), repeat(0)
        for i in range(size - 1, j, -1):
            solved, other = other - repeat(gram[np.uint64(j * WIDTH + i)]) * load(rows, i * WIDTH), solved
        store(rows, j * WIDTH, (solved + other) * repeat(pivots[j]))
    return float(freedom)
