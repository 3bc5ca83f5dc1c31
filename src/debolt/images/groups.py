"""Kernels that gather groups of similar patches, and filter each under a prior of its own.

A plane is flat float32: (slices, lines, pitch), with room after it for a vector. A patch is named by its first pixel's
position. A vector holds 64 numbers, which may be a patch, and a square is 64 vectors, flat. Indexing by `np.uint64`
spares Numba's check for a negative index.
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
SIMD_CHECKSUM = "b56977488781"

_BISECTIONS = 14  # Of the logarithm of a distance. Patches that are still tied after these are as good as each other.


@kernel
def match(  # noqa: C901 - Left whole, since Numba counts references to arrays across calls.
    plane: Array, shape: tuple, references: Array, radius: int, depth: int, groups: Array
) -> None:
    """Fill each row of `groups` with the patches that are nearest to a reference, which is one of them.

    They are sought in 64 columns, and as far as `radius` lines and `depth` slices away. `shape` is the plane's.
    """
    slices, lines, pitch = shape
    size = groups.shape[1]
    search_slices = min(2 * depth + 1, slices)
    search_lines = min(2 * radius + 1, lines - SIDE + 1)
    search_columns = min(WIDTH, pitch - SIDE + 1)
    distances = aligned_zeros(search_slices * search_lines * WIDTH)
    row_starts = np.empty(search_slices * search_lines, np.int64)
    outside = -2 << (search_columns - 1)  # A bit for each lane of a vector that is past the last column.
    for group in range(len(references)):
        reference = references[group]
        slice_number = reference // (lines * pitch)
        line = reference // pitch % lines
        column = reference % pitch
        front = max(min(slice_number - depth, slices - search_slices), 0)
        top = max(min(line - radius, lines - SIDE + 1 - search_lines), 0)
        left = max(min(column - WIDTH // 2, pitch - SIDE + 1 - search_columns), 0)

        # Take the squared distances to a row of 64 candidates at a time. Only the reference's own is zero.
        farthest = np.float32(1e-30)
        for row in range(len(row_starts)):
            start = ((front + row // search_lines) * lines + top + row % search_lines) * pitch + left
            row_starts[row] = start
            sums = repeat(0)
            for i in range(SIDE):
                for j in range(SIDE):
                    gap = load(plane, start + i * pitch + j) - repeat(plane[np.uint64(reference + i * pitch + j)])
                    sums = sums + gap * gap
            farthest = max(farthest, largest(keep(~outside, sums)))
            store(distances, row * WIDTH, sums + keep(outside, repeat(np.inf)) + repeat(1e-20))
        distances[((slice_number - front) * search_lines + line - top) * WIDTH + column - left] = 0

        # Bisect for a distance that `size` candidates are within, which needs no sorting.
        low = np.float32(1e-21)
        high = np.float32(1.01) * farthest + np.float32(1e-19)
        middle = high * np.float32(1e-4)
        for _ in range(_BISECTIONS):
            count = 0
            for row in range(len(row_starts)):
                count += bit_count(greater(repeat(middle), load(distances, row * WIDTH)))
            if count >= size:
                high = middle
            else:
                low = middle
            if count == size:
                break
            middle = np.sqrt(low) * np.sqrt(high)

        # Take all that are nearer than `low`, and then fill up from those between `low` and `high`.
        count = 0
        for is_filling_up in (False, True):
            for row in range(len(row_starts)):
                lanes = greater(repeat(low), load(distances, row * WIDTH))
                if is_filling_up:
                    lanes = greater(repeat(high), load(distances, row * WIDTH)) & ~lanes
                while lanes and count < size:
                    groups[group, count] = row_starts[row] + lowest_bit(lanes)
                    lanes &= lanes - 1
                    count += 1


@kernel
def filtered(planes: tuple[Array, ...], pitch: int, groups: Array, window: Array, sums: tuple[Array, ...]) -> None:
    """Add each group's posterior means, weighted by about their precision, to the planes of `sums`.

    A group's prior is the Gaussian that its patches of the pilot estimate have (Lebrun, Buades and Morel, 2013). With
    no pilot, each patch is a ridge regression on the others, with noise added to make up for its own (Herbreteau and
    Kervrann).

    Parameters
    ----------
    planes : tuple of three planes
        The noisy image, a pilot estimate of the clean one or else an empty array, and the noise's variance.
    pitch : int
    groups : array of shape (groups, patches)
    window : vector
        A weight for each pixel of a patch.
    sums : tuple of three planes
        Of the means, the weights and, unless that plane is empty, the variances.
    """
    noisy, pilot, noise_variances = planes
    mean_sums, weight_sums, variance_sums = sums
    size = groups.shape[1]
    prior = _square()
    residuals = _square()
    gram = _square()
    spare = _square()
    pivots = np.ones(WIDTH, np.float32)
    for group in groups:
        _centred_patches(noisy, pitch, group, residuals)
        _centred_patches(pilot if len(pilot) else noisy, pitch, group, prior)
        variance = np.float32(0)
        for patch in group:
            variance += noise_variances[patch + (SIDE // 2) * (pitch + 1)] / size

        # Either way, `residual_scale` times a row of `residuals` becomes the estimate of that patch's noise.
        if len(pilot):
            _multiply(prior, prior, size, WIDTH, gram)
            ridge = np.float32(size * variance)
            residual_scale = ridge
            for row in range(WIDTH):
                gram[row * (WIDTH + 1)] += ridge
            pivots[:] = ridge
            _transpose(residuals, spare)
            freedom = _solve(gram, WIDTH, residuals, pivots)
            _transpose(residuals, spare)
        else:
            _transpose(prior, spare)
            _multiply(prior, prior, WIDTH, size, gram)
            ridge = np.float32(0.5 * WIDTH * variance)
            residual_scale = np.float32(1.5 * WIDTH * variance)
            for row in range(size):
                gram[row * (WIDTH + 1)] += ridge
            pivots[:] = ridge
            freedom = _solve(gram, size, residuals, pivots)

        weight = load(window, 0) * repeat(1 / (1 + freedom))
        for row in range(size):
            mean = load_patch(noisy, group[row], pitch) - repeat(residual_scale) * load(residuals, row * WIDTH)
            add_patch(mean_sums, group[row], pitch, weight * mean)
            add_patch(weight_sums, group[row], pitch, weight)
            if len(variance_sums):
                add_patch(variance_sums, group[row], pitch, weight * repeat(variance * (freedom / WIDTH + 1 / size)))


@kernel
def _square() -> Array:
    return aligned_zeros(WIDTH * WIDTH)


@kernel
def _centred_patches(plane: Array, pitch: int, group: Array, rows: Array) -> None:
    """Fill the square `rows` with a group's patches less their mean, and then with zeros."""
    mean = repeat(0)
    for row in range(len(group)):
        patch = load_patch(plane, group[row], pitch)
        store(rows, row * WIDTH, patch)
        mean = mean + patch * repeat(1 / len(group))
    for row in range(WIDTH):
        store(rows, row * WIDTH, load(rows, row * WIDTH) - mean if row < len(group) else repeat(0))


@kernel
def _transpose(square: Array, spare: Array) -> None:
    """Transpose a square in place, by six perfect shuffles."""
    for _ in range(6):
        for row in range(WIDTH // 2):
            first, second = interleaved(load(square, row * WIDTH), load(square, (row + WIDTH // 2) * WIDTH))
            store(spare, 2 * row * WIDTH, first)
            store(spare, (2 * row + 1) * WIDTH, second)
        square, spare = spare, square


@kernel
def _multiply(left: Array, right: Array, count: int, size: int, product: Array) -> None:
    """Compute the first `size` rows of leftᵀ right, over `count` rows of each. Four at a time fill the registers."""
    for j in range(0, size, 4):
        first = second = third = fourth = repeat(0)
        for i in range(count):
            row = load(right, i * WIDTH)
            entry = i * WIDTH + j
            first = first + repeat(left[np.uint64(entry)]) * row
            second = second + repeat(left[np.uint64(entry + 1)]) * row
            third = third + repeat(left[np.uint64(entry + 2)]) * row
            fourth = fourth + repeat(left[np.uint64(entry + 3)]) * row
        store(product, j * WIDTH, first)
        store(product, (j + 1) * WIDTH, second)
        store(product, (j + 2) * WIDTH, third)
        store(product, (j + 3) * WIDTH, fourth)


@kernel
def _solve(gram: Array, size: int, rows: Array, pivots: Array) -> float:
    """Replace `rows` with gram⁻¹ rows, by Cholesky, and give about the degrees of freedom that the signal has.

    `pivots` are those of the noise alone, which the true ones can't be under. They are used up, and so is `gram`.
    """
    jitter = np.float32(0)
    for j in range(size):
        jitter += np.float32(1e-6) * gram[j * (WIDTH + 1)]  # A smaller ridge would be lost in float32.
    for j in range(size):
        gram[j * (WIDTH + 1)] += jitter
        pivots[j] += jitter

    # The loops below each carry two vectors, which fill the registers. Starting those in separate statements changes
    # how LLVM allocates them, and is slower.

    # Factorise, and substitute forward at the same time. Each pivot gives way to its inverse root.
    freedom = np.float32(0)
    for j in range(size):
        factor, solved = load(gram, j * WIDTH), load(rows, j * WIDTH)
        for i in range(j):
            entry = repeat(gram[np.uint64(i * WIDTH + j)])
            factor = factor - entry * load(gram, i * WIDTH)
            solved = solved - entry * load(rows, i * WIDTH)
        store(gram, j * WIDTH, factor)
        pivot = max(gram[np.uint64(j * (WIDTH + 1))], pivots[j])
        freedom = freedom + np.float32(1) - pivots[j] / pivot
        pivots[j] = np.float32(1) / np.sqrt(pivot)
        store(gram, j * WIDTH, factor * repeat(pivots[j]))
        store(rows, j * WIDTH, solved * repeat(pivots[j]))

    # Substitute back. Two sums take the terms in turn, so that no step waits for the one before.
    for j in range(size - 1, -1, -1):
        solved, other = load(rows, j * WIDTH), repeat(0)
        for i in range(size - 1, j, -1):
            solved, other = other - repeat(gram[np.uint64(j * WIDTH + i)]) * load(rows, i * WIDTH), solved
        store(rows, j * WIDTH, (solved + other) * repeat(pivots[j]))
    return float(freedom)
