"""A Markov random field fitted to noisy marginals by sequential Monte Carlo.

The field is held as particles, so no junction tree limits which marginals it can combine.
"""

import math
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass

import numpy as np

from synthwright.core.arrays import Floats, Ints, Mask
from synthwright.core.jit import compile_kernel
from synthwright.synthesis.private.coarsening import compute_margin
from synthwright.synthesis.private.consistency import clip_table, reconcile_tables
from synthwright.synthesis.private.interpolation import compute_ranks, interpolate_potentials
from synthwright.synthesis.private.measurements import Histogram, Marginal, View
from synthwright.synthesis.private.tabulation import TableLayout, create_identity_view

_IMPOSSIBLE = -40.0  # A log potential.
_PENALTY = 0.8  # The ridge penalty of a cell, over the standard deviation of its noise.
_MAX_STEPS_PER_UPDATE = 5
_MIN_EFFECTIVE_FRACTION = 0.25  # The effective sample size of the weights, over their number.
_UNROLL = 4
_SWEEP_BLOCK_SIZE = 128


@dataclass(frozen=True, eq=False)
class StructuralZeros:
    """The cells of the table of `views` that a rule forbids."""

    views: tuple[View, ...]
    is_forbidden: Mask


class RandomField:
    """The maximum-entropy distribution of codes, with a ridge penalty on its log potentials.

    `particles` is a code matrix drawn from the field. `tables` has the views of each factor: first
    one for each column, then those of the marginals.
    """

    def __init__(
        self,
        histograms: Sequence[Histogram],
        zeros: Sequence[StructuralZeros],
        row_count: int,
        particle_count: int,
        rng: np.random.Generator,
    ) -> None:
        margins = [compute_margin(histogram, row_count) for histogram in histograms]
        self.row_count = row_count
        self.tables: list[tuple[View, ...]] = [
            (create_identity_view(column, len(margin)),) for column, margin in enumerate(margins)
        ]
        self._counts = margins
        self._scales = [
            histogram.scale * math.sqrt(len(histogram.codes) / len(margin))
            for histogram, margin in zip(histograms, margins, strict=True)
        ]
        self._ranks = list(map(compute_ranks, histograms, margins, strict=True))
        self._targets: Floats | None = None
        self._potentials = np.zeros(sum(map(len, margins)))
        self._fixed_factors = [
            (views, np.where(margin > 0, np.log(np.maximum(margin, 1e-9)), 2 * _IMPOSSIBLE))
            for views, margin in zip(self.tables, margins, strict=True)
        ] + [(each.views, _IMPOSSIBLE * each.is_forbidden) for each in zeros]
        self.particles = np.array(
            [rng.permutation(resample_systematically(m, particle_count, rng)) for m in margins],
            np.uint8,
        )
        for _ in range(4 if zeros else 0):
            self._sweep_particles(rng)
            self.update_particles(particle_count, rng)

    @property
    def particle_weight(self) -> float:
        """The number of rows that each particle stands for."""
        return self.row_count / int(self.particles.shape[1])

    def copy(self) -> RandomField:
        """A field whose particles can be updated without changing this one."""
        field = copy(self)
        field._potentials = self._potentials.copy()
        return field

    def add_marginal(self, marginal: Marginal) -> None:
        """Add a factor for `marginal`, which later updates fit."""
        self.tables.append(marginal.views)
        self._counts.append(np.array(marginal.counts, np.float64))
        self._scales.append(marginal.scale)
        self._targets = None
        self._potentials = np.append(self._potentials, np.zeros(len(marginal.counts)))

    def update_particles(
        self, particle_count: int, rng: np.random.Generator, penalty_factor: float = 1.0
    ) -> None:
        """Fit the potentials by reweighting, draw `particle_count` particles, and move them.

        A step that would leave the weight on few particles is shortened, and another follows.
        """
        for _ in range(_MAX_STEPS_PER_UPDATE):
            # Potentials that follow the particles' sampling error diverge, and do so sooner the
            # more cells there are for each particle.
            cells_per_particle = min(len(self._potentials) / self.particles.shape[1], 5)
            changes, weights = self._fit_step(penalty_factor, 10 + 20 * cells_per_particle, 0.1, 4)
            weights, fraction = _temper_weights(weights, _MIN_EFFECTIVE_FRACTION)
            self._potentials += fraction * changes
            drawn = resample_systematically(weights, particle_count, rng)
            self.particles = self.particles.take(drawn, axis=1)
            self._sweep_particles(rng)
            if fraction > 0.7:
                break

    def compute_final_weights(self) -> Floats:
        """Weights, summing to `row_count`, under which the particles fit the marginals closely."""
        weights, _ = _temper_weights(self._fit_step(1, 3, 0, 15)[1], 0.1)
        return weights * (self.row_count / weights.sum())

    def _fit_step(
        self, penalty_factor: float, prior_particles: float, inertia: float, pass_count: int
    ) -> tuple[Floats, Floats]:
        """The changes in the log potentials, and the particles' importance weights under them.

        Each cell resists change as if it had `prior_particles` more particles, and `inertia` times
        more, that cannot be reweighted.
        """
        layout, weight = TableLayout(self.tables), self.particle_weight
        if self._targets is None:
            self._targets = self._compute_targets()
        expected = layout.count_records(self.particles) * weight
        penalties = penalty_factor * self._compute_penalties(layout, expected, self._targets)
        # The last term limits the change in a cell with no particle to about one half.
        damping = inertia * expected + weight * (
            prior_particles + 2 * (np.abs(self._targets - expected) + weight) / (expected + weight)
        )
        changes, weights = np.zeros(len(expected)), np.full(self.particles.shape[1], weight)
        _scale_iteratively(
            layout.compute_cells_by_table(self.particles),
            layout.offsets,
            self._targets - penalties * self._potentials,
            penalties + damping,
            pass_count,
            changes,
            weights,
        )
        return changes, weights

    def _compute_targets(self) -> Floats:
        """The noisy counts of all factors, made nonnegative and consistent with each other."""
        column_count = len(self.particles)
        counts = reconcile_tables(self.tables, self._counts, np.array(self._scales), self.row_count)
        margins = [
            np.maximum(counts[column], own / 3) * (own > 0)
            for column, own in enumerate(self._counts[:column_count])
        ]
        margins = [margin * (self.row_count / margin.sum()) for margin in margins]
        marginals = zip(self.tables[column_count:], counts[column_count:], strict=True)
        return np.concatenate([*margins, *(clip_table(*each, margins) for each in marginals)])

    def _compute_penalties(self, layout: TableLayout, expected: Floats, targets: Floats) -> Floats:
        """The ridge penalty of each cell, from a heavy-tailed prior on its log potential.

        A count within the noise can lower a potential more easily than raise it.
        """
        scales = np.repeat(self._scales, np.diff(layout.offsets))
        scales = np.maximum(scales, 2 * self.particle_weight)
        sizes = (expected + targets) / 2 / scales
        is_raised_by_noise = (sizes < 2) & (self._potentials > 0)
        factors = np.where(
            is_raised_by_noise,
            np.sqrt(2.3 / (sizes + 0.3)),
            1 / (1 + np.minimum(self._potentials**2, 3)),
        )
        factors[: layout.offsets[len(self.particles)]] /= 2
        return np.asarray(_PENALTY * scales * factors)

    def _expand_pair(
        self, views: tuple[View, ...], potentials: Floats
    ) -> tuple[tuple[View, ...], Floats]:
        """The factor of a pair of `views` as a smooth factor on codes. Others are unchanged."""
        if len(views) != 2:
            return views, potentials
        for view in views:
            ranks, margin = self._ranks[view.column], self._counts[view.column]
            potentials = interpolate_potentials(potentials, view, ranks, margin).T
        return tuple(self.tables[view.column][0] for view in views), potentials

    def _sweep_particles(self, rng: np.random.Generator) -> None:
        """Redraw each column of `particles` in place, given the others: one Gibbs sweep."""
        particles = self.particles
        fitted = zip(
            self.tables, TableLayout(self.tables).split_tables(self._potentials), strict=True
        )
        factors = [*self._fixed_factors, *(self._expand_pair(*factor) for factor in fitted)]
        for column in range(len(particles)):
            code_count = len(self._counts[column])
            width = -(-code_count // _UNROLL) * _UNROLL
            # One row of log potentials by code for each cell of a factor's other views.
            rows: dict[tuple[View, ...], Floats] = {}
            for views, potentials in factors:
                for axis, view in enumerate(views):
                    if view.column == column:
                        others = (*views[:axis], *views[axis + 1 :])
                        by_code = np.moveaxis(potentials, axis, -1)[..., view.groups]
                        rows[others] = rows.get(others, 0) + by_code.reshape(-1, code_count)
            padded = np.zeros((sum(map(len, rows.values())), width), np.float32)
            padded[:, :code_count] = np.concatenate(list(rows.values()))
            _draw_conditionally(
                TableLayout(list(rows), width).compute_cells(particles),
                padded.ravel(),
                code_count,
                rng.random(len(particles[column]), np.float32),
                particles[column],
            )


def resample_systematically(weights: Floats, count: int, rng: np.random.Generator) -> Ints:
    """Draw `count` indices in ascending order, each within one of its expected frequency."""
    cumulative = np.cumsum(weights, dtype=np.float64)
    stops = np.floor(cumulative / cumulative[-1] * count + rng.random()).astype(np.int64)
    return np.repeat(np.arange(len(weights)), np.diff(np.minimum(stops, count), prepend=0))


def _temper_weights(weights: Floats, min_fraction: float) -> tuple[Floats, float]:
    """A power of `weights` with an effective size of `min_fraction` or more, and that power."""
    power = 1.0
    while weights.sum() ** 2 < min_fraction * len(weights) * np.sum(weights**2) and power > 0.01:
        weights, power = weights**0.75, power * 0.75
    return weights, power


@compile_kernel
def _scale_iteratively(
    cells: Ints,
    offsets: Ints,
    targets: Floats,
    penalties: Floats,
    pass_count: int,
    changes: Floats,
    weights: Floats,
) -> None:
    """Iterative proportional fitting with a ridge penalty, which updates `changes` and `weights`.

    At its fixed point, each cell's total weight is its target less its penalty times its change
    in log potential. Tables are visited from last to first.
    """
    size = np.max(np.diff(offsets))
    totals, odd_totals, factors = np.zeros(size), np.zeros(size), np.ones(size)
    previous = cells[0]
    for _ in range(pass_count):
        for table in range(len(cells) - 1, -1, -1):
            # Apply the previous table's factors while summing this one. Two sums run in parallel.
            current = cells[table]
            for pair in range(len(weights) // 2):
                even = weights[2 * pair] * factors[previous[2 * pair]]
                odd = weights[2 * pair + 1] * factors[previous[2 * pair + 1]]
                weights[2 * pair], weights[2 * pair + 1] = even, odd
                totals[current[2 * pair]] += even
                odd_totals[current[2 * pair + 1]] += odd
            if len(weights) % 2:
                weights[-1] *= factors[previous[-1]]
                totals[current[-1]] += weights[-1]
            for local, cell in enumerate(range(offsets[table], offsets[table + 1])):
                total = totals[local] + odd_totals[local]
                gap = targets[cell] - penalties[cell] * changes[cell] - total
                step = gap / (total + penalties[cell])
                # Newton's step, on the scale on which it cannot overshoot.
                step = np.log1p(step) if step > 0 else max(step, -2.0)
                changes[cell] += step
                factors[local], totals[local], odd_totals[local] = np.exp(step), 0, 0
            previous = current
    for particle in range(len(weights)):
        weights[particle] *= factors[previous[particle]]


@compile_kernel
def _draw_conditionally(
    row_starts: Ints, potentials: Floats, code_count: int, uniforms: Floats, codes: Ints
) -> None:
    """Draw `codes` from the softmax of the sum of the rows of `potentials` at `row_starts`."""
    width = -(-code_count // _UNROLL) * _UNROLL
    buffer = np.zeros((_SWEEP_BLOCK_SIZE, width), np.float32)
    flat, one = buffer.ravel(), np.float32(1)
    for start in range(0, len(codes), _SWEEP_BLOCK_SIZE):
        block_size = min(_SWEEP_BLOCK_SIZE, len(codes) - start)
        for index in range(block_size):
            logits, starts = buffer[index], row_starts[start + index]
            for code in range(0, width, _UNROLL):
                first = second = third = fourth = np.float32(0)
                for row_start in starts:
                    position = np.uint64(row_start) + np.uint64(code)
                    first += potentials[position]
                    second += potentials[position + np.uint64(1)]
                    third += potentials[position + np.uint64(2)]
                    fourth += potentials[position + np.uint64(3)]
                logits[code], logits[code + 1] = first, second
                logits[code + 2], logits[code + 3] = third, fourth
            highest = logits[0]
            for code in range(code_count):
                highest = max(highest, logits[code])
            for code in range(code_count):
                logits[code] -= highest
        # exp(x) as a power of the Taylor series of exp(x / 64), which vectorizes.
        for entry in range(len(flat)):
            x = min(max(flat[entry], np.float32(_IMPOSSIBLE)), np.float32(0)) / np.float32(64)
            power = one + x * (one + x * (np.float32(1 / 2) + x * np.float32(1 / 6)))
            for _ in range(6):
                power *= power
            flat[entry] = power
        for index in range(block_size):
            cumulative, total = buffer[index], np.float32(0)
            for code in range(code_count):
                total += cumulative[code]
                cumulative[code] = total
            threshold, drawn = (one - uniforms[start + index]) * total, 0
            for code in range(code_count - 1):
                drawn += cumulative[code] < threshold
            codes[start + index] = drawn
