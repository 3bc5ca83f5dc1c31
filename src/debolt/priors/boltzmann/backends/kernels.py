"""Gibbs sweeps that add only the weight rows of units that flipped.

Each layer is padded to whole words of 64 units, and a chain's state is one bit a unit. Each chain keeps
the field that its units feel. Weights are cut into tiles 64 targets wide, and a tile serves a whole block
of chains while it is in cache. No chain's arithmetic depends on the other chains of its block.

At inverse temperature t, a unit's log-odds are base + t·(slope + field) + (1 − t)·centroid. The chain's
centroid is redrawn at each sweep, and summed out of swaps and importance weights.

`load` and `store` move vectors of 64 floats at flat offsets into an array, and `repeat` makes one from a number. The
kernels share one file because Numba's cache doesn't notice a change to a kernel that is called from another.
"""

from typing import NamedTuple

import numpy as np

from debolt.runtime.arrays import Array
from debolt.runtime.compilation import WIDTH, kernel
from debolt.runtime.simd import (
    aligned_zeros,
    bit_count,
    exponential,
    gather,
    greater,
    gumbel_noise,
    keep,
    largest,
    load,
    logistic_noise,
    lowest_bit,
    maximum,
    normal_noise,
    repeat,
    sigmoid,
    store,
    sum_of_rows,
    total,
    where,
)

# Numba's cache watches this file alone. A test holds this to simd.py, so that a change there recompiles.
SIMD_CHECKSUM = "b56977488781"

_REFRESH_EVERY = 256  # Sweeps between rebuilds of the fields, which stops rounding errors adding up.
_CROWDED = 12  # From this many flips a word, each row of a tile serves many chains.
_CACHED_WORDS = 2  # The rows of this many words of units fit in the nearest cache.

# A flip's sign, by the unit's new value: as a float, and as two int16 in an int32.
_SIGNS = np.array([-1, 1], np.float32)
_SHORT_SIGNS = np.array([-1, 0x00010001], np.int32)

# The columns of `Layout.links`
_SOURCE = 0
_TARGET = 1
_OFFSET = 2
_TILE_ROWS = 3

# The rows of `Layout.potts_masks`
_IS_CATEGORY = 0
_IS_FIRST = 1
_FIRST_REACH = 2


class Layout(NamedTuple):
    """A network as the kernels read it. An array that may differ by row of data has one row if it doesn't.

    Attributes
    ----------
    starts : array of shape (layers + 1,)
        Each layer's first word.
    potts_masks : array of shape (2 or more, words)
        A bit for each unit: whether it is a category of a Potts unit, whether it is that unit's first, and then for
        each k from 0, whether the unit that is 2ᵏ further on is a category of the same.
    first_categories : array of shape (0 or the first layer's padded units,)
        The first category of each category's Potts unit. A binary unit has its own position.
    coupled : int
        The layer that has `lateral`.
    tied_rows, tied_factors : arrays of shape (0 or the first layer's units,)
        As a network's `ties`.
    links : array of shape (links, 4)
        For each matrix in each direction: its source layer, target layer, offset into `tiles`, and rows in a tile.
    tiles : flat array
        The weights, as `pack` lays them out.
    short_tiles, quantum, run_length : flat array, float, int
        In their place, int16 multiples of a power of two, of which any `run_length` sum in 16 bits.
    lateral : array of shape (0, 1 or rows, ...)
        Tiles of the couplings within one layer, with a zero diagonal.
    base, slope : arrays of shape (1 or rows, padded units)
    centroids : array of shape (0 or up to 64, padded units)
        Their log-odds.
    centroid_tile : flat array of rows of 64
        The same transposed, and then their log scales.
    centroid_weights : array of shape (1 or rows, 64)
        Their weights at inverse temperature zero.
    """

    starts: Array
    potts_masks: Array
    first_categories: Array
    coupled: int
    tied_rows: Array
    tied_factors: Array
    links: Array
    tiles: Array
    short_tiles: Array
    quantum: float
    run_length: int
    lateral: Array
    base: Array
    slope: Array
    centroids: Array
    centroid_tile: Array
    centroid_weights: Array


class _Flips(NamedTuple):
    """Working space that lists the units that have just flipped in each chain.

    Attributes
    ----------
    offsets : array of shape (chains, padded units)
        Where each one's row of weights is within a tile.
    signs : array of the same shape
        1 if it turned on, and −1 if it turned off.
    short_signs : array of the same shape
        The sign twice over, as two int16 in an int32.
    counts : array of shape (chains,)
        How many of each chain's entries are in use.
    """

    offsets: Array
    signs: Array
    short_signs: Array
    counts: Array


@kernel
def pack(weights: Array, scale: np.float32, tiles: Array, transposed_tiles: Array) -> None:
    """Lay a matrix and its transpose into zeroed tiles, each as [target word, source, target bit].

    Unless `scale` is zero, the weights are multiplied by it and rounded.
    """
    n_rows, n_columns = weights.shape
    for first_row in range(0, n_rows, WIDTH):
        height = min(WIDTH, n_rows - first_row)
        for first_column in range(0, n_columns, WIDTH):
            width = min(WIDTH, n_columns - first_column)
            square = tiles[first_column * n_rows + first_row * WIDTH :]
            for row in range(height):
                values = weights[first_row + row, first_column:]
                tile_row = square[row * WIDTH :]
                for bit in range(width):
                    tile_row[bit] = np.rint(values[bit] * scale) if scale else values[bit]
            for column in range(width):
                tile_row = transposed_tiles[first_row * n_columns + (first_column + column) * WIDTH :]
                for bit in range(height):
                    tile_row[bit] = square[np.uint64(bit * WIDTH + column)]


# Random numbers


@kernel
def _key(key: np.uint64, counter: int) -> np.uint64:
    """Give SplitMix64's output number `counter` from the seed `key`."""
    value = key + np.uint64(counter) * np.uint64(0x9E3779B97F4A7C15)
    value = (value ^ (value >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    value = (value ^ (value >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return value ^ (value >> np.uint64(31))


@kernel
def _uniform(key: np.uint64, counter: int) -> float:
    """Give a uniform variate from the top 53 bits of that output."""
    return (_key(key, counter) >> np.uint64(11)) * 2.0**-53


@kernel
def fill_normal(keys: Array, rows: Array) -> None:
    """Fill an array of shape (chains, padded units) with standard normal variates, from a key for each chain."""
    for chain in range(len(rows)):
        for word in range(rows.shape[1] // WIDTH):
            store(rows, chain * rows.shape[1] + word * WIDTH, normal_noise(_key(keys[chain], word)))


# Updating the fields


@kernel
def _list_flips(state: Array, changed: Array, first: int, last: int, origin: int, flips: _Flips) -> None:
    """List the changed units of words first..last − 1, in a layer that begins at the word `origin`."""
    offsets, signs, short_signs, counts = flips
    for chain in range(len(state)):
        count = np.uint64(0)  # Numba needn't allow for an unsigned index being negative.
        for word in range(np.uint64(first), np.uint64(last)):
            pending = changed[chain, word]
            values = state[chain, word]
            first_offset = (np.int64(word) - origin) * WIDTH * WIDTH
            while pending:
                bit = lowest_bit(pending)
                pending &= pending - 1
                is_on = (values >> bit) & 1
                offsets[chain, count] = first_offset + bit * WIDTH
                signs[chain, count] = _SIGNS[is_on]
                short_signs[chain, count] = _SHORT_SIGNS[is_on]
                count += np.uint64(1)
        counts[chain] = count


@kernel
def _tie_flips(layout: Layout, flips: _Flips) -> None:
    """Turn flips of the first layer's units into multiples of the rows they share. A change of level is one row."""
    offsets, signs, _, counts = flips
    for chain in range(len(counts)):
        count = 0
        for flip in range(counts[chain]):
            unit = np.uint64(offsets[chain, flip] // WIDTH)
            offset = layout.tied_rows[unit] * WIDTH
            factor = signs[chain, flip] * layout.tied_factors[unit]
            if count and offsets[chain, count - 1] == offset:
                signs[chain, count - 1] += factor
            else:
                offsets[chain, count] = offset
                signs[chain, count] = factor
                count += factor != 0  # A zero is overwritten by the next entry, with no branch.
        counts[chain] = count


@kernel
def _add_rows(field: Array, word: int, tiles: Array, tile_starts: Array, shift: int, flips: _Flips) -> None:
    """Add each chain's flipped rows of one tile to one word of its field."""
    offsets, signs, _, counts = flips
    for chain in range(len(field)):
        position = chain * field.shape[1] + word * WIDTH
        tile = tile_starts[chain] + shift
        sums = load(field, position)
        for flip in range(counts[chain]):
            sums = sums + repeat(signs[chain, flip]) * load(tiles, tile + offsets[chain, flip])
        store(field, position, sums)


@kernel
def _add_short_rows(field: Array, word: int, layout: Layout, tile: int, flips: _Flips) -> None:
    """Do as `_add_rows` for weights in 16 bits, which are half as much to fetch. These sums are exact."""
    offsets, _, short_signs, counts = flips
    for chain in range(len(field)):
        position = chain * field.shape[1] + word * WIDTH
        sums = load(field, position)
        first = chain * offsets.shape[1]
        last = first + counts[chain]
        while first < last:
            end = min(first + layout.run_length, last)
            multiples = sum_of_rows(layout.short_tiles, tile, offsets, short_signs, first, end)
            sums = sums + repeat(layout.quantum) * multiples
            first = end
        store(field, position, sums)


@kernel
def _update_fields(  # noqa: C901 - Left whole, since Numba counts references to arrays across calls.
    layout: Layout,
    layer: int,
    state: Array,
    changed: Array,
    fields: tuple[Array, Array, Array],
    flips: _Flips,
    zeros: Array,
) -> None:
    """Pass a layer's changes to the fields of the layers beside it, and to each chain's fits to the centroids.

    When many units flip, the work is blocked for the cache as a dense product's is. The sums keep their order.

    `fields` are the units' fields, the fits, and the field on each row of the first weights if they are tied.
    """
    field, centroid_fits, tied_field = fields
    starts = layout.starts
    links = layout.links
    is_tied = len(layout.tied_rows) > 0
    source_is_tied = is_tied and layer == 0
    begin = starts[layer]
    end = starts[layer + 1]

    n_flipped = 0
    for chain in range(len(state)):
        for word in range(begin, end):
            n_flipped += bit_count(changed[chain, word])
    stride = end - begin
    if n_flipped > _CROWDED * len(state) * (end - begin) and not source_is_tied:
        stride = 2 * _CACHED_WORDS if layout.run_length else _CACHED_WORDS

    for source_word in range(begin, end, stride):
        _list_flips(state, changed, source_word, min(source_word + stride, end), begin, flips)
        if len(centroid_fits):
            _add_rows(centroid_fits, np.int64(0), layout.centroid_tile, zeros, begin * WIDTH * WIDTH, flips)
        if source_is_tied:
            _tie_flips(layout, flips)
        for link in range(len(links)):
            if links[link, _SOURCE] != layer:
                continue
            target = links[link, _TARGET]
            target_is_tied = is_tied and target == 0
            first = starts[target]
            last = tied_field.shape[1] // WIDTH if target_is_tied else starts[target + 1]
            for word in range(first, last):
                tile = links[link, _OFFSET] + (word - first) * links[link, _TILE_ROWS] * WIDTH
                if layout.run_length:
                    _add_short_rows(field, word, layout, tile, flips)
                else:
                    _add_rows(tied_field if target_is_tied else field, word, layout.tiles, zeros, tile, flips)

    if is_tied and layer == 1:
        rows = layout.tied_rows
        factors = layout.tied_factors
        for chain in range(len(state)):
            unit_fields = field[chain]
            row_fields = tied_field[chain]
            for unit in range(len(rows)):
                unit_fields[unit] = factors[unit] * row_fields[np.uint64(rows[unit])]


@kernel
def _update_lateral_fields(
    layout: Layout, word: int, state: Array, changed: Array, field: Array, flips: _Flips, lateral_starts: Array
) -> None:
    """Pass one word's changes to the fields of its own layer."""
    first = layout.starts[layout.coupled]
    last = layout.starts[layout.coupled + 1]
    _list_flips(state, changed, word, word + 1, first, flips)
    for target in range(first, last):
        shift = (target - first) * (layout.lateral.shape[1] // (last - first))
        _add_rows(field, target, layout.lateral, lateral_starts, shift, flips)


# Potts units


@kernel
def _scan_categories(potts_masks: Array, n_words: int, values: Array, is_sum: bool) -> None:
    """Replace each category's value with the sum, or else the largest, of it and its Potts unit's later ones.

    Each pass doubles the categories that are covered. `values` needs room to be read past its last word.
    """
    for row in range(_FIRST_REACH, len(potts_masks)):
        reach = 1 << (row - _FIRST_REACH)
        for word in range(n_words):
            here = load(values, word * WIDTH)
            ahead = load(values, word * WIDTH + reach)
            combined = here + ahead if is_sum else maximum(here, ahead)
            store(values, word * WIDTH, where(potts_masks[row, word], combined, here))


@kernel
def _set_best_categories(
    potts_masks: Array, n_words: int, scores: Array, peaks: Array, state: Array, changed: Array, chain: int
) -> None:
    """In each Potts unit, turn on the category with the largest score, and turn off the others.

    `peaks` starts as a copy of the scores. The best is the first category that no later one beats. Subtracting a bit at
    each unit's first category clears just that one among them, with a borrow where a unit spans two words.
    """
    _scan_categories(potts_masks, n_words, peaks, np.bool_(False))
    borrow = np.int64(0)
    for word in range(n_words):
        is_category = potts_masks[_IS_CATEGORY, word]
        is_unbeaten = is_category & ~greater(load(peaks, word * WIDTH), load(scores, word * WIDTH))
        firsts = potts_masks[_IS_FIRST, word] | borrow
        is_best = is_unbeaten & ~(is_unbeaten - firsts)
        borrow = np.int64(np.uint64(is_unbeaten) < np.uint64(firsts))
        flipped = (state[chain, word] & is_category) ^ is_best
        state[chain, word] ^= flipped
        changed[chain, word] |= flipped


@kernel
def _softmax(potts_masks: Array, first_categories: Array, values: Array, scanned: Array) -> None:
    """Turn the categories' log-odds into probabilities, in place. `scanned` starts as a copy of them."""
    n_units = len(first_categories)
    _scan_categories(potts_masks, n_units // WIDTH, scanned, np.bool_(False))
    for unit in range(0, n_units, WIDTH):
        peaks = gather(scanned, first_categories, unit)
        store(values, unit, exponential(load(values, unit) - peaks))
    for unit in range(0, n_units, WIDTH):
        store(scanned, unit, load(values, unit))
    _scan_categories(potts_masks, n_units // WIDTH, scanned, np.bool_(True))
    for unit in range(0, n_units, WIDTH):
        store(values, unit, load(values, unit) / gather(scanned, first_categories, unit))


# Tempering


@kernel
def _log_weight(gains: Array, centroid_fits: Array, n_centroids: int, chain: int, inverse_temperature: float) -> float:
    """Give a state's log weight, but for terms that don't change with temperature.

    `gains` holds what each chain's log weight gains from inverse temperature 0 to 1, but for the centroids.
    """
    if n_centroids == 0:
        return inverse_temperature * gains[chain]
    fits = load(centroid_fits, chain * WIDTH)
    best = largest(fits)
    heat = 1 - inverse_temperature
    terms = keep((1 << n_centroids) - 1, exponential(repeat(heat) * (fits - repeat(best))))
    return inverse_temperature * gains[chain] + heat * best + np.log(total(terms))


@kernel
def _draw_centroid(
    layout: Layout, centroid_fits: Array, chain: int, row: int, heat: float, uniform: float, scratch: Array
) -> int:
    """Draw a chain's centroid given its state. `heat` is one less its inverse temperature."""
    n_centroids = len(layout.centroids)
    if heat == 1:  # The state is about to be drawn afresh, so the centroid needn't depend on it.
        position = row * WIDTH if len(layout.centroid_weights) > 1 else 0
        weights = load(layout.centroid_weights, position)
    else:
        fits = load(centroid_fits, chain * WIDTH)
        weights = keep((1 << n_centroids) - 1, exponential(repeat(heat) * (fits - repeat(largest(fits)))))
    store(scratch, 0, weights)
    remaining = uniform * total(weights)
    for centroid in range(n_centroids - 1):
        remaining -= scratch[centroid]
        if remaining < 0:
            return centroid
    return n_centroids - 1


@kernel
def _swap(
    replica_chains: Array,
    gains: Array,
    centroid_fits: Array,
    n_centroids: int,
    ladder: Array,
    sweep: int,
    keys: Array,
    acceptance: Array,
) -> None:
    """Offer even and odd pairs of replicas a swap in turn, which carries states along the ladder fastest.

    `replica_chains` says which chain is at each temperature of each ladder. A swap changes that, and moves no state.
    """
    for group in range(len(replica_chains)):
        for replica in range(sweep % 2, len(ladder) - 1, 2):
            cold = replica_chains[group, replica]
            hot = replica_chains[group, replica + 1]
            log_ratio = _log_weight(gains, centroid_fits, n_centroids, hot, ladder[replica])
            log_ratio += _log_weight(gains, centroid_fits, n_centroids, cold, ladder[replica + 1])
            log_ratio -= _log_weight(gains, centroid_fits, n_centroids, hot, ladder[replica + 1])
            log_ratio -= _log_weight(gains, centroid_fits, n_centroids, cold, ladder[replica])
            probability = np.exp(min(0.0, log_ratio))
            acceptance[group, replica] += probability
            if _uniform(keys[group * len(ladder) + replica], -1 - 2 * sweep) < probability:
                replica_chains[group, replica] = hot
                replica_chains[group, replica + 1] = cold


@kernel
def advance(  # noqa: C901 - Left whole, since Numba counts references to arrays across calls.
    layout: Layout,
    state: Array,
    rows: Array,
    keys: Array,
    ladder: Array,
    schedule: Array,
    averaged: int,
    odd_first: bool,
    probabilities: Array,
    frequencies: Array,
    log_weights: Array,
    acceptance: Array,
) -> None:
    """Run len(schedule) − 1 sweeps on a block of chains, in place: even layers then odd ones, or the reverse.

    Chains come in groups of len(ladder), coldest first, and sweep k runs at ladder·schedule[k + 1].

    Parameters
    ----------
    layout : Layout
    state : array of shape (chains, words)
    rows, keys : arrays of shape (chains,)
        Each chain's row of the layout, and its random key.
    ladder, schedule, averaged, odd_first
        As in `Sampler.advance`.
    probabilities : array of shape (groups, padded units)
        It gains P(unit | the rest) of each group's coldest chain on each of the last `averaged` sweeps.
    frequencies : array of shape (groups, 0 or padded units)
        It gains the units' values in the same states.
    log_weights : array of shape (chains,)
        It gains the log importance weight of following the schedule.
    acceptance : array of shape (groups, replicas)
        It gains the probability of each swap that is offered.
    """
    starts = layout.starts
    potts_masks = layout.potts_masks
    first_categories = layout.first_categories
    base = layout.base
    slope = layout.slope
    lateral = layout.lateral
    n_chains, n_words = state.shape
    n_units = n_words * WIDTH
    n_layers = len(starts) - 1
    n_even_layers = (n_layers + 1) // 2
    n_replicas = len(ladder)
    n_sweeps = len(schedule) - 1
    n_centroids = len(layout.centroids)
    n_potts_words = len(first_categories) // WIDTH
    n_tied_rows = 0
    if len(layout.tied_rows):
        n_tied_rows = (layout.links[0, _TILE_ROWS] + WIDTH - 1) // WIDTH * WIDTH

    # Working space
    scores = aligned_zeros(n_units)
    scanned = aligned_zeros(2 * n_units)
    field = aligned_zeros(n_chains * n_units).reshape(n_chains, n_units)
    tied_field = aligned_zeros(n_chains * n_tied_rows).reshape(n_chains, n_tied_rows)
    centroid_fits = np.empty((n_chains if n_centroids else 0, WIDTH), np.float32)
    fields = (field, centroid_fits, tied_field)
    changed = np.empty_like(state)
    flips = _Flips(
        np.empty((n_chains, n_units), np.int32),
        np.empty((n_chains, n_units), np.float32),
        np.empty((n_chains, n_units), np.int32),
        np.empty(n_chains, np.int64),
    )
    scratch = np.empty(WIDTH, np.float32)
    replica_chains = np.arange(n_chains).reshape(-1, n_replicas)
    inverse_temperatures = np.empty(n_chains, np.float32)
    gains = np.zeros(n_chains)

    # Where each chain's row begins in each array of the layout
    zeros, base_starts, slope_starts, lateral_starts, centroid_starts = np.zeros((5, n_chains), np.int64)
    for chain in range(n_chains):
        if len(base) > 1:
            base_starts[chain] = rows[chain] * n_units
        if len(slope) > 1:
            slope_starts[chain] = rows[chain] * n_units
        if len(lateral) > 1:
            lateral_starts[chain] = rows[chain] * lateral.shape[1]

    # Each pass measures the state that it finds and then sweeps, so the last pass only measures.
    for sweep in range(n_sweeps + 1):
        # Build the fields from nothing, as though every unit that is on had just flipped.
        if sweep % _REFRESH_EVERY == 0:
            field.fill(0)
            tied_field.fill(0)
            for chain in range(len(centroid_fits)):
                store(centroid_fits, chain * WIDTH, load(layout.centroid_tile, n_units * WIDTH))
            for layer in range(n_layers):
                _update_fields(layout, layer, state, state, fields, flips, zeros)
            if len(lateral):
                for word in range(starts[layout.coupled], starts[layout.coupled + 1]):
                    _update_lateral_fields(layout, word, state, state, field, flips, lateral_starts)

        # Weigh the step to the next temperature, and offer swaps.
        current = schedule[sweep]
        following = schedule[min(sweep + 1, n_sweeps)]
        if n_replicas > 1 or following != current:
            for chain in range(n_chains):
                sums = repeat(0)
                for word in range(n_words):
                    half_field = repeat(0.5) * load(field, chain * n_units + word * WIDTH)  # A pair counts once.
                    terms = load(slope, slope_starts[chain] + word * WIDTH) + half_field
                    sums = sums + keep(state[chain, word], terms)
                gains[chain] = total(sums)
                if following != current:
                    log_weights[chain] += _log_weight(gains, centroid_fits, n_centroids, chain, following)
                    log_weights[chain] -= _log_weight(gains, centroid_fits, n_centroids, chain, current)
        if sweep > 0:
            _swap(replica_chains, gains, centroid_fits, n_centroids, ladder, sweep, keys, acceptance)

        # Add up the coldest chains' conditional probabilities.
        if sweep > n_sweeps - averaged:
            for group in range(len(replica_chains)):
                chain = replica_chains[group, 0]
                for unit in range(0, n_units, WIDTH):
                    tempered = load(slope, slope_starts[chain] + unit) + load(field, chain * n_units + unit)
                    log_odds = load(base, base_starts[chain] + unit) + tempered
                    store(scores, unit, log_odds)
                    store(scanned, unit, log_odds)
                    binary_mask = ~potts_masks[_IS_CATEGORY, unit // WIDTH]
                    if binary_mask != 0:
                        position = group * n_units + unit
                        probability = keep(binary_mask, sigmoid(log_odds))
                        store(probabilities, position, load(probabilities, position) + probability)
                for word in range(frequencies.shape[1] // WIDTH):
                    position = group * n_units + word * WIDTH
                    store(frequencies, position, load(frequencies, position) + keep(state[chain, word], repeat(1)))
                _softmax(potts_masks, first_categories, scores, scanned)
                for word in range(n_potts_words):
                    position = group * n_units + word * WIDTH
                    probability = keep(potts_masks[_IS_CATEGORY, word], load(scores, word * WIDTH))
                    store(probabilities, position, load(probabilities, position) + probability)
        if sweep == n_sweeps:
            break

        # Give each chain its temperature, and draw its centroid.
        for group in range(len(replica_chains)):
            for replica in range(n_replicas):
                chain = replica_chains[group, replica]
                heat = 1 - ladder[replica] * following
                inverse_temperatures[chain] = 1 - heat
                if n_centroids and heat > 0:
                    uniform = _uniform(keys[chain], -2 - 2 * sweep)
                    centroid = _draw_centroid(layout, centroid_fits, chain, rows[chain], heat, uniform, scratch)
                    centroid_starts[chain] = centroid * n_units

        for turn in range(n_layers):
            rank = (turn + odd_first * n_even_layers) % n_layers  # in the order 0, 2, 4, ..., 1, 3, ...
            layer = 2 * rank if rank < n_even_layers else 2 * (rank - n_even_layers) + 1
            is_coupled = layer == layout.coupled and len(lateral) > 0

            # Draw the binary units: one is on if its log-odds pass a logistic variate.
            for word in range(starts[layer], starts[layer + 1]):
                unit = word * WIDTH
                binary_mask = ~potts_masks[_IS_CATEGORY, word]
                for chain in range(n_chains):
                    if binary_mask == 0:
                        changed[chain, word] = 0
                        continue
                    beta = repeat(inverse_temperatures[chain])
                    noise = logistic_noise(_key(keys[chain], sweep * n_words + word))
                    threshold = noise - load(base, base_starts[chain] + unit)
                    if n_centroids:
                        centroid_log_odds = load(layout.centroids, centroid_starts[chain] + unit)
                        threshold = threshold - (repeat(1) - beta) * centroid_log_odds
                    tempered = load(slope, slope_starts[chain] + unit) + load(field, chain * n_units + unit)
                    before = state[chain, word]
                    after = greater(beta * tempered, threshold)
                    after = (after & binary_mask) | (before & ~binary_mask)
                    if is_coupled:
                        # Units of this word see each other, so take their flips one at a time, in order.
                        diagonal_stride = lateral.shape[1] // (starts[layer + 1] - starts[layer]) + WIDTH * WIDTH
                        tile = lateral_starts[chain] + (word - starts[layer]) * diagonal_stride
                        pending = before ^ after
                        after = before
                        while pending:
                            bit = lowest_bit(pending)
                            after ^= 1 << bit
                            sign = repeat(2 * ((after >> bit) & 1) - 1)
                            tempered = tempered + sign * load(lateral, tile + bit * WIDTH)
                            later_units = -2 << bit
                            pending = (after ^ greater(beta * tempered, threshold)) & later_units
                    state[chain, word] = after
                    changed[chain, word] = before ^ after
                if is_coupled:
                    _update_lateral_fields(layout, word, state, changed, field, flips, lateral_starts)

            # Draw the Potts units, by the Gumbel-max trick.
            if layer == 0 and n_potts_words:
                for chain in range(n_chains):
                    beta = repeat(inverse_temperatures[chain])
                    for word in range(n_potts_words):
                        if potts_masks[_IS_CATEGORY, word] == 0:
                            continue
                        unit = word * WIDTH
                        noise = gumbel_noise(_key(~keys[chain], sweep * n_words + word))
                        score = noise + load(base, base_starts[chain] + unit)
                        if n_centroids:
                            centroid_log_odds = load(layout.centroids, centroid_starts[chain] + unit)
                            score = score + (repeat(1) - beta) * centroid_log_odds
                        tempered = load(slope, slope_starts[chain] + unit) + load(field, chain * n_units + unit)
                        score = score + beta * tempered
                        store(scores, unit, score)
                        store(scanned, unit, score)
                    _set_best_categories(potts_masks, n_potts_words, scores, scanned, state, changed, chain)
            if n_layers > 1 or n_centroids:
                _update_fields(layout, layer, state, changed, fields, flips, zeros)

    # Put each ladder's states back in order of temperature.
    reordered = changed
    for group in range(len(replica_chains)):
        for replica in range(n_replicas):
            for word in range(n_words):
                reordered[group * n_replicas + replica, word] = state[replica_chains[group, replica], word]
    for chain in range(n_chains):
        for word in range(n_words):
            state[chain, word] = reordered[chain, word]
