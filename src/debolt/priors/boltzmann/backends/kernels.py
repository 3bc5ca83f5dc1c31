"""Gibbs sweeps that add only the weight rows of units that flipped.

Each layer is padded to whole words of 64 units, and a chain's state is one bit a unit. Each chain keeps
the field that its units feel. Weights are cut into tiles 64 targets wide, and a tile serves a whole block
of chains while it is in cache. No chain's arithmetic depends on the other chains of its block.

At inverse temperature t, a unit's log-odds are base + t·(slope + field) + (1 − t)·centroid. The chain's
centroid is redrawn at each sweep, and summed out of swaps and importance weights.
"""

from typing import NamedTuple

import numpy as np

from debolt.runtime.arrays import Array
from debolt.runtime.compilation import WIDTH, kernel
from debolt.runtime.simd import (
    aligned_zeros,
    bit_count,
    exponential,
    greater,
    gumbel_noise,
    keep,
    largest,
    load,
    logistic_noise,
    lowest_bit,
    normal_noise,
    repeat,
    sigmoid,
    store,
    sum_of_rows,
    total,
)

# Numba's cache watches this file alone. A test holds this to simd.py, so that a change there recompiles.
SIMD_CHECKSUM = "92262e11164c"

_REFRESH_EVERY = 256  # Sweeps between rebuilds of the fields, which stops rounding errors adding up.
_CROWDED = 12  # From this many flips a word, each row of a tile serves many chains.
_CACHED_WORDS = 2  # The rows of this many words of units fit in the nearest cache.


class Layout(NamedTuple):
    """A network in the kernels' layout. `base`, `slope` and `lateral` have one row, or one for each row of data.

    starts: (layers + 1,), each layer's first word.
    edges: where each of the first layer's Potts units begins, and where the last ends.
    coupled: the layer with `lateral`.
    tied_rows, tied_factors: (0 or the first layer's units,), as a network's `ties`.
    links: (links, 4): source layer, target layer, offset into `tiles`, rows a tile.
    tiles: flat weights, as `pack` lays them out.
    short_tiles, quantum, run: in their place, whole multiples of a power of two, of which any `run` sum in 16 bits.
    lateral: (0, 1 or rows, ...), tiles of the couplings within one layer, with a zero diagonal.
    base, slope: (1 or rows, padded units).
    centroids: (0 or up to 64, padded units), their log-odds.
    centroid_tile: flat rows of 64: the same transposed, and then their log scales.
    centroid_weights: (1 or rows, 64), their probabilities at inverse temperature zero.
    """

    starts: Array
    edges: Array
    coupled: int
    tied_rows: Array
    tied_factors: Array
    links: Array
    tiles: Array
    short_tiles: Array
    quantum: float
    run: int
    lateral: Array
    base: Array
    slope: Array
    centroids: Array
    centroid_tile: Array
    centroid_weights: Array


@kernel
def pack(weights: Array, transposed: bool, tiles: Array) -> None:
    """Lay a matrix, or its transpose, into zeroed `tiles` as [target word, source, target bit]."""
    sources, targets = weights.shape[::-1] if transposed else weights.shape
    for first in range(0, targets, WIDTH):
        width = min(WIDTH, targets - first)
        for source in range(sources):
            tile_row = tiles[first * sources + source * WIDTH :]
            if transposed:
                column = weights[first:, source]
                for bit in range(width):
                    tile_row[bit] = column[bit]
            else:
                row = weights[source, first:]
                for bit in range(width):
                    tile_row[bit] = row[bit]


@kernel
def _key(key: np.uint64, counter: int) -> np.uint64:
    """SplitMix64's output number `counter` from the seed `key`."""
    value = key + np.uint64(counter) * np.uint64(0x9E3779B97F4A7C15)
    value = (value ^ (value >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    value = (value ^ (value >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return value ^ (value >> np.uint64(31))


@kernel
def _list_flips(state: Array, changed: Array, first: int, last: int, origin: int, flips: tuple) -> None:
    """Turn the changed bits of words first..last into each chain's offsets within a tile, and signs."""
    offsets, signs, counts, pairs = flips
    for chain in range(len(state)):
        count = 0
        for word in range(first, last):
            waiting, now = changed[chain, word], state[chain, word]
            while waiting:
                bit = lowest_bit(waiting)
                waiting &= waiting - 1
                offsets[chain, count] = ((word - origin) * WIDTH + bit) * WIDTH
                on = (now >> bit) & 1
                signs[chain, count], pairs[chain, count] = 2 * on - 1, 0x10002 * on - 1
                count += 1
        counts[chain] = count


@kernel
def _tie_flips(layout: Layout, flips: tuple) -> None:
    """From the first layer's units to the rows that they share. A change of level is then one row."""
    offsets, signs, counts, _ = flips
    for chain in range(len(counts)):
        count = 0
        for flip in range(counts[chain]):
            unit = np.uint64(offsets[chain, flip] // WIDTH)
            offset, sign = layout.tied_rows[unit] * WIDTH, signs[chain, flip] * layout.tied_factors[unit]
            if count and offsets[chain, count - 1] == offset:
                signs[chain, count - 1] += sign
            else:
                offsets[chain, count], signs[chain, count] = offset, sign
                count += sign != 0
        counts[chain] = count


@kernel
def _add_rows(field: Array, word: int, tiles: Array, tile_starts: Array, shift: int, flips: tuple) -> None:
    """Add each chain's flipped rows of one tile to one word of its field."""
    offsets, signs, counts, _ = flips
    for chain in range(len(field)):
        at = chain * field.shape[1] + word * WIDTH
        tile = tile_starts[chain] + shift
        sums = load(field, at)
        for flip in range(counts[chain]):
            sums = sums + repeat(signs[chain, flip]) * load(tiles, tile + offsets[chain, flip])
        store(field, at, sums)


@kernel
def _add_short_rows(field: Array, word: int, layout: Layout, tile: int, flips: tuple) -> None:
    """The same for weights in 16 bits, which are half as much to fetch. These sums are exact."""
    offsets, _, counts, pairs = flips
    for chain in range(len(field)):
        at, first = chain * field.shape[1] + word * WIDTH, chain * offsets.shape[1]
        sums, last = load(field, at), first + counts[chain]
        while first < last:
            end = min(first + layout.run, last)
            sums, first = (
                sums + repeat(layout.quantum) * sum_of_rows(layout.short_tiles, tile, offsets, pairs, first, end),
                end,
            )
        store(field, at, sums)


@kernel
def fill_normal(keys: Array, rows: Array) -> None:
    """Each of (chains, whole words) rows with standard normal variates."""
    for chain in range(len(rows)):
        for word in range(rows.shape[1] // WIDTH):
            store(rows, chain * rows.shape[1] + word * WIDTH, normal_noise(_key(keys[chain], word)))


@kernel
def _spread(
    layout: Layout, layer: int, state: Array, changed: Array, fields: tuple, flips: tuple, zeros: Array
) -> None:
    """Pass a layer's changes to the fields of the layers beside it, and to each chain's `fit` to the centroids.

    When many units flip, the work is blocked for the cache as a dense product's is. The sums keep their order.

    fields: the units', the fits, and that on each row of the first weights if they are tied.
    """
    starts, links, (field, fit, shared), tied = layout.starts, layout.links, fields, len(layout.tied_rows) > 0
    begin, end, flipped = starts[layer], starts[layer + 1], 0
    for chain in range(len(state)):
        for word in range(begin, end):
            flipped += bit_count(changed[chain, word])
    crowded = flipped > _CROWDED * len(state) * (end - begin) and not (tied and layer == 0)
    stride = _CACHED_WORDS * (2 if layout.run else 1) if crowded else end - begin
    for source in range(begin, end, stride):
        _list_flips(state, changed, source, min(source + stride, end), begin, flips)
        if len(fit):
            _add_rows(fit, np.int64(0), layout.centroid_tile, zeros, begin * WIDTH * WIDTH, flips)
        if tied and layer == 0:
            _tie_flips(layout, flips)
        for link in range(len(links)):
            if links[link, 0] == layer:
                narrow = tied and links[link, 1] == 0
                first = starts[links[link, 1]]
                for word in range(first, shared.shape[1] // WIDTH if narrow else starts[links[link, 1] + 1]):
                    shift = links[link, 2] + (word - first) * links[link, 3] * WIDTH
                    if layout.run:
                        _add_short_rows(field, word, layout, shift, flips)
                    else:
                        _add_rows(shared if narrow else field, word, layout.tiles, zeros, shift, flips)
    for chain in range(len(state) if tied and layer == 1 else 0):
        own, source_field, rows, factors = field[chain], shared[chain], layout.tied_rows, layout.tied_factors
        for unit in range(len(rows)):
            own[unit] = factors[unit] * source_field[np.uint64(rows[unit])]


@kernel
def _spread_lateral(
    layout: Layout, word: int, state: Array, changed: Array, field: Array, flips: tuple, lateral_at: Array
) -> None:
    """Pass one word's changes to the fields of its own layer."""
    first, last = layout.starts[layout.coupled], layout.starts[layout.coupled + 1]
    _list_flips(state, changed, word, word + 1, first, flips)
    for target in range(first, last):
        shift = (target - first) * (layout.lateral.shape[1] // (last - first))
        _add_rows(field, target, layout.lateral, lateral_at, shift, flips)


@kernel
def _light_largest(edges: Array, scores: Array, state: Array, changed: Array, chain: int) -> None:
    """In each Potts unit, turn on the state with the largest score, and turn off the others."""
    first = int(np.int64(edges[0]))
    for word in range(first // WIDTH, (np.int64(edges[-1]) + WIDTH - 1) // WIDTH):
        lit = state[chain, word] & (-1 << max(first - word * WIDTH, 0))
        state[chain, word] ^= lit
        changed[chain, word] ^= lit
    for unit in range(len(edges) - 1):
        best, top = edges[unit], scores[edges[unit]]
        for at in range(edges[unit], edges[unit + 1]):
            best, top = at if scores[at] > top else best, max(scores[at], top)
        word, bit = int(np.int64(best)) >> 6, 1 << (np.int64(best) & 63)
        state[chain, word] |= bit
        changed[chain, word] ^= bit


@kernel
def _add_softmax(edges: Array, log_odds: Array, sums: Array) -> None:
    """Add the probability of each state of each Potts unit. `log_odds` is used up."""
    for unit in range(len(edges) - 1):
        top = log_odds[edges[unit]]
        for at in range(edges[unit], edges[unit + 1]):
            top = max(log_odds[at], top)
        for at in range(edges[unit], edges[unit + 1]):
            log_odds[at] -= top
    for first in range(0, np.int64(edges[-1]), WIDTH):
        store(log_odds, first, exponential(load(log_odds, first)))
    for unit in range(len(edges) - 1):
        weight = np.float32(0)
        for at in range(edges[unit], edges[unit + 1]):
            weight += log_odds[at]
        scale = np.float32(1) / weight
        for at in range(edges[unit], edges[unit + 1]):
            sums[at] += log_odds[at] * scale


@kernel
def _bits_in(edges: Array, word: int) -> int:
    """Which of a word's units aren't states of Potts units."""
    bits = int(np.int64(edges[0])) - word * WIDTH
    return -1 if bits >= WIDTH or word * WIDTH >= np.int64(edges[-1]) else ~(-1 << max(bits, 0))


@kernel
def _uniform(key: np.uint64, counter: int) -> float:
    return (_key(key, counter) >> np.uint64(11)) * 2.0**-53


@kernel
def _log_weight(energy: Array, fit: Array, count: int, chain: int, inverse_temperature: float) -> float:
    """A state's log weight, but for terms that don't change with temperature."""
    if count == 0:
        return inverse_temperature * energy[chain]
    fits = load(fit, chain * WIDTH)
    best, heat = largest(fits), 1 - inverse_temperature
    terms = keep((1 << count) - 1, exponential(repeat(heat) * (fits - repeat(best))))
    return inverse_temperature * energy[chain] + heat * best + np.log(total(terms))


@kernel
def _draw_centroid(
    layout: Layout, fit: Array, chain: int, row: int, heat: float, uniform: float, scratch: Array
) -> int:
    count = len(layout.centroids)
    if heat == 1:  # The state is about to be drawn afresh, so the centroid needn't depend on it.
        terms = load(layout.centroid_weights, row * WIDTH if len(layout.centroid_weights) > 1 else 0)
    else:
        fits = load(fit, chain * WIDTH)
        terms = keep((1 << count) - 1, exponential(repeat(heat) * (fits - repeat(largest(fits)))))
    store(scratch, 0, terms)
    left = uniform * total(terms)
    for centroid in range(count - 1):
        left -= scratch[centroid]
        if left < 0:
            return centroid
    return count - 1


@kernel
def _swap(
    replica_holder: Array,
    energy: Array,
    fit: Array,
    count: int,
    ladder: Array,
    sweep: int,
    keys: Array,
    accepted: Array,
) -> None:
    """Offer even and odd pairs of replicas a swap in turn, which carries states along the ladder fastest."""
    for group in range(len(replica_holder)):
        for replica in range(sweep % 2, len(ladder) - 1, 2):
            cold, hot = replica_holder[group, replica], replica_holder[group, replica + 1]
            gain = _log_weight(energy, fit, count, hot, ladder[replica])
            gain += _log_weight(energy, fit, count, cold, ladder[replica + 1])
            gain -= _log_weight(energy, fit, count, hot, ladder[replica + 1])
            gain -= _log_weight(energy, fit, count, cold, ladder[replica])
            probability = np.exp(min(0.0, gain))
            accepted[group, replica] += probability
            if _uniform(keys[group * len(ladder) + replica], -1 - 2 * sweep) < probability:
                replica_holder[group, replica], replica_holder[group, replica + 1] = hot, cold


@kernel
def advance(
    layout: Layout,
    state: Array,
    rows: Array,
    keys: Array,
    ladder: Array,
    schedule: Array,
    averaged: int,
    odd_first: bool,
    probabilities: Array,
    work: Array,
    accepted: Array,
) -> None:
    """Run len(schedule) − 1 sweeps on a block of chains, in place: even layers then odd ones, or the reverse.

    Chains come in groups of len(ladder), coldest first, and sweep k runs at ladder·schedule[k + 1].

    state: (chains, words). rows, keys: (chains,), each chain's row of the layout and random key.
    probabilities: (groups, padded units), gains P(unit | the rest) of the coldest chain on each of the
        last `averaged` sweeps.
    work: (chains,), gains the log importance weight of following the schedule.
    accepted: (groups, replicas), gains each offered swap's probability.
    """
    starts, base, slope, lateral = layout.starts, layout.base, layout.slope, layout.lateral
    chains, words = state.shape
    units, layers, replicas, sweeps = words * WIDTH, len(starts) - 1, len(ladder), len(schedule) - 1
    evens, edges, scores = (layers + 1) // 2, layout.edges, aligned_zeros(units)
    field = aligned_zeros(chains * units).reshape(chains, units)
    narrow = (layout.links[0, 3] + WIDTH - 1) // WIDTH * WIDTH if len(layout.tied_rows) else 0
    shared, changed = aligned_zeros(chains * narrow).reshape(chains, narrow), np.empty_like(state)
    offsets, pairs = np.empty((chains, units), np.int32), np.empty((chains, units), np.int32)
    flips = offsets, np.empty((chains, units), np.float32), np.empty(chains, np.int64), pairs
    count = len(layout.centroids)
    fit, scratch = np.empty((chains if count else 0, WIDTH), np.float32), np.empty(WIDTH, np.float32)
    zeros, base_at, slope_at, lateral_at, centroid_at = np.zeros((5, chains), np.int64)
    for chain in range(chains):
        base_at[chain] = rows[chain] * units if len(base) > 1 else 0
        slope_at[chain] = rows[chain] * units if len(slope) > 1 else 0
        lateral_at[chain] = rows[chain] * lateral.shape[1] if len(lateral) > 1 else 0
    replica_holder = np.arange(chains).reshape(-1, replicas)
    inverse_temperature = np.empty(chains, np.float32)
    energy = np.zeros(chains)

    for sweep in range(sweeps + 1):
        if sweep % _REFRESH_EVERY == 0:
            field.fill(0)
            shared.fill(0)
            for chain in range(len(fit)):
                store(fit, chain * WIDTH, load(layout.centroid_tile, units * WIDTH))
            for layer in range(layers):
                _spread(layout, layer, state, state, (field, fit, shared), flips, zeros)
            for word in range(starts[layout.coupled], starts[layout.coupled + 1] if len(lateral) else 0):
                _spread_lateral(layout, word, state, state, field, flips, lateral_at)

        now, soon = schedule[sweep], schedule[min(sweep + 1, sweeps)]
        if replicas > 1 or soon != now:
            for chain in range(chains):
                sums = repeat(0)
                for word in range(words):
                    half_field = repeat(0.5) * load(field, chain * units + word * WIDTH)
                    sums = sums + keep(state[chain, word], load(slope, slope_at[chain] + word * WIDTH) + half_field)
                energy[chain] = total(sums)
                if soon != now:
                    work[chain] += _log_weight(energy, fit, count, chain, soon)
                    work[chain] -= _log_weight(energy, fit, count, chain, now)
        if sweep > 0:
            _swap(replica_holder, energy, fit, count, ladder, sweep, keys, accepted)
        if sweep > sweeps - averaged:
            for group in range(len(replica_holder)):
                chain = replica_holder[group, 0]
                for at in range(0, units, WIDTH):
                    tempered = load(slope, slope_at[chain] + at) + load(field, chain * units + at)
                    store(scores, at, load(base, base_at[chain] + at) + tempered)
                    bits = _bits_in(edges, at // WIDTH)
                    if bits != 0:
                        probability = keep(bits, sigmoid(load(scores, at)))
                        store(probabilities, group * units + at, load(probabilities, group * units + at) + probability)
                if len(edges) > 1:
                    _add_softmax(edges, scores, probabilities[group])
        if sweep == sweeps:
            break

        for group in range(len(replica_holder)):
            for replica in range(replicas):
                chain, heat = replica_holder[group, replica], 1 - ladder[replica] * soon
                inverse_temperature[chain] = 1 - heat
                if count and heat > 0:
                    uniform = _uniform(keys[chain], -2 - 2 * sweep)
                    centroid_at[chain] = units * _draw_centroid(layout, fit, chain, rows[chain], heat, uniform, scratch)
        for turn in range(layers):
            place = (turn + odd_first * evens) % layers
            layer = 2 * place if place < evens else 2 * (place - evens) + 1
            coupled = layer == layout.coupled and len(lateral) > 0
            for word in range(starts[layer], starts[layer + 1]):
                at, bits = word * WIDTH, _bits_in(edges, word)
                for chain in range(chains):
                    if bits == 0:
                        changed[chain, word] = 0
                        continue
                    cold = repeat(inverse_temperature[chain])
                    bar = logistic_noise(_key(keys[chain], sweep * words + word)) - load(base, base_at[chain] + at)
                    if count:
                        bar = bar - (repeat(1) - cold) * load(layout.centroids, centroid_at[chain] + at)
                    tempered = load(slope, slope_at[chain] + at) + load(field, chain * units + at)
                    before, after = state[chain, word], greater(cold * tempered, bar)
                    after = (after & bits) | (before & ~bits)
                    if coupled:
                        # Units of this word see each other, so take their flips one at a time, in order.
                        a_word = lateral.shape[1] // (starts[layer + 1] - starts[layer]) + WIDTH * WIDTH
                        tile = lateral_at[chain] + (word - starts[layer]) * a_word
                        waiting, after = before ^ after, before
                        while waiting:
                            bit = lowest_bit(waiting)
                            after ^= 1 << bit
                            sign = repeat(2 * ((after >> bit) & 1) - 1)
                            tempered = tempered + sign * load(lateral, tile + bit * WIDTH)
                            waiting = (after ^ greater(cold * tempered, bar)) & (-2 << bit)
                    state[chain, word], changed[chain, word] = after, before ^ after
                if coupled:
                    _spread_lateral(layout, word, state, changed, field, flips, lateral_at)
            for chain in range(chains if layer == 0 and len(edges) > 1 else 0):
                cold = repeat(inverse_temperature[chain])
                for word in range(np.int64(edges[0]) // WIDTH, starts[1]):
                    at = word * WIDTH
                    score = gumbel_noise(_key(~keys[chain], sweep * words + word)) + load(base, base_at[chain] + at)
                    if count:
                        score = score + (repeat(1) - cold) * load(layout.centroids, centroid_at[chain] + at)
                    tempered = load(slope, slope_at[chain] + at) + load(field, chain * units + at)
                    store(scores, at, score + cold * tempered)
                _light_largest(edges, scores, state, changed, chain)
            if layers > 1 or count:
                _spread(layout, layer, state, changed, (field, fit, shared), flips, zeros)

    for group in range(len(replica_holder)):
        for replica in range(replicas):
            for word in range(words):
                changed[group * replicas + replica, word] = state[replica_holder[group, replica], word]
    for chain in range(chains):
        for word in range(words):
            state[chain, word] = changed[chain, word]
