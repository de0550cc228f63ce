"""Exact nearest-neighbor search over mixed-type columns, with pruning of entire tiles."""

import numpy as np

from synthwright.core.arrays import Floats, Ints, Mask
from synthwright.core.jit import compile_kernel, map_on_threads
from synthwright.evaluation.encoding import COORDINATE_SPAN

_TILE_SIZE = 256
_MAX_DISTANCE = np.iinfo(np.uint16).max
_MAX_FULL_PRECISION_COLUMNS = _MAX_DISTANCE // COORDINATE_SPAN - 1  # So that a sum fits in 16 bits.


class NeighborIndex:
    """Rows partitioned into tiles of similar rows, each with its bounding box."""

    def __init__(self, coordinates: Ints, is_category: Mask, unit_ids: Ints | None = None) -> None:
        self._is_category = is_category
        self._shift = (len(coordinates) // _MAX_FULL_PRECISION_COLUMNS).bit_length()
        order = _compute_kd_order(coordinates, is_category)
        self._row_count = len(order)
        order = np.pad(order, (0, -len(order) % _TILE_SIZE), mode="edge")
        tiles = coordinates.take(order, axis=1).reshape(len(coordinates), -1, _TILE_SIZE)
        self._low, self._high = tiles.min(axis=2), tiles.max(axis=2)
        self._tiles = np.ascontiguousarray(tiles.swapaxes(0, 1))
        self._unit_ids = (
            np.full(len(order), -1) if unit_ids is None else unit_ids[order].astype(np.int64)
        )

    def find_nearest(
        self, coordinates: Ints, neighbor_count: int = 1, unit_ids: Ints | None = None
    ) -> Floats:
        """The `neighbor_count` smallest distances from each target to the rows of other units.

        The distance is a sum over columns, each of which contributes at most 1.
        """
        targets = np.ascontiguousarray(coordinates.T)
        target_unit_ids = (
            np.full(len(targets), -2) if unit_ids is None else unit_ids.astype(np.int64)
        )

        def search_batch(batch: Ints) -> Ints:
            distances = np.full((len(batch), neighbor_count), _MAX_DISTANCE, np.int64)
            _search_tiles(
                targets[batch], target_unit_ids[batch], self._tiles, self._low, self._high,
                self._unit_ids, self._row_count, self._is_category, self._shift, distances,
            )  # fmt: skip
            return distances

        batches = np.array_split(np.arange(len(targets)), len(targets) // 500 + 1)
        distances = np.concatenate(map_on_threads(search_batch, batches))
        return np.minimum(distances / (COORDINATE_SPAN >> self._shift), len(coordinates))


def _compute_kd_order(coordinates: Ints, is_category: Mask) -> Ints:
    """The row order of a k-d tree: bisect recursively on the column with the most dispersion."""
    order = np.arange(coordinates.shape[1])
    pending = [order]
    while pending:
        row_indices = pending.pop()
        if len(row_indices) <= _TILE_SIZE:
            continue
        sample = coordinates[:, row_indices[:: len(row_indices) // 64][:64]]
        differences = np.abs(sample[:, :32] - sample[:, 32:])
        differences = np.where(
            is_category[:, None],
            (differences > 0) * COORDINATE_SPAN,
            np.minimum(differences, COORDINATE_SPAN),
        )
        column = coordinates[differences.sum(axis=1).argmax()][row_indices]
        ascending = np.argsort(column, kind="stable")
        row_indices[:] = row_indices[ascending]
        middle = -(-len(row_indices) // (2 * _TILE_SIZE)) * _TILE_SIZE
        pending += [row_indices[:middle], row_indices[middle:]]
    return order


@compile_kernel
def _search_tiles(
    targets: Ints, target_unit_ids: Ints, tiles: Ints, low: Ints, high: Ints, unit_ids: Ints,
    row_count: int, is_category: Mask, shift: int, distances: Ints,
) -> None:  # fmt: skip
    bounds, sums = np.empty(len(tiles), np.uint16), np.empty(_TILE_SIZE, np.uint16)
    for i in range(len(targets)):
        _compute_tile_bounds(targets[i], low, high, is_category, shift, bounds)
        best, first = distances[i], 0
        for tile in range(len(tiles)):
            if bounds[tile] < bounds[first]:
                first = tile
        for step in range(len(tiles)):
            tile = (first + step) % len(tiles)
            if bounds[tile] >= best[-1]:
                continue
            if (
                _compute_tile_distances(targets[i], tiles[tile], is_category, shift, sums)
                >= best[-1]
            ):
                continue
            for row in range(_TILE_SIZE):
                row_index = tile * _TILE_SIZE + row
                if (
                    sums[row] < best[-1]
                    and row_index < row_count
                    and unit_ids[row_index] != target_unit_ids[i]
                ):
                    _insert_sorted(best, sums[row])


@compile_kernel
def _compute_tile_bounds(
    target: Ints, low: Ints, high: Ints, is_category: Mask, shift: int, bounds: Ints
) -> None:
    bounds[:] = 0
    for j in range(len(target)):
        coordinate, lows, highs = target[j], low[j], high[j]
        min_difference = np.int16(COORDINATE_SPAN if is_category[j] else 0)
        for tile in range(len(bounds)):
            overshoot = max(np.int16(lows[tile] - coordinate), np.int16(coordinate - highs[tile]))
            difference = (
                min(max(overshoot, min_difference), np.int16(COORDINATE_SPAN))
                if overshoot > 0
                else np.int16(0)
            )
            bounds[tile] += np.uint16(difference >> shift)


@compile_kernel
def _compute_tile_distances(
    target: Ints, tile: Ints, is_category: Mask, shift: int, sums: Ints
) -> int:
    # The casts keep each loop in 16 bits, which doubles the rows in a vector instruction.
    sums[:] = 0
    mismatch_distance, shift_bits = np.uint16(COORDINATE_SPAN >> shift), np.uint16(shift & 7)
    for j in range(len(target)):
        coordinate = target[j]
        if is_category[j]:
            for row in range(_TILE_SIZE):
                sums[row] += mismatch_distance if tile[j, row] != coordinate else np.uint16(0)
        else:
            for row in range(_TILE_SIZE):
                difference = np.uint16(
                    np.int16(max(tile[j, row], coordinate) - min(tile[j, row], coordinate))
                )
                sums[row] += np.uint16(min(difference, np.uint16(COORDINATE_SPAN)) >> shift_bits)
    min_distance = np.uint16(_MAX_DISTANCE)
    for row in range(_TILE_SIZE):
        min_distance = min(min_distance, sums[row])
    return int(min_distance)


@compile_kernel
def _insert_sorted(ascending: Ints, value: int) -> None:
    index = len(ascending) - 1
    while index > 0 and ascending[index - 1] > value:
        ascending[index] = ascending[index - 1]
        index -= 1
    ascending[index] = value
