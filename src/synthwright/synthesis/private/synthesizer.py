"""Synthesis from noisy measurements. It is post-processing, and so costs no privacy budget."""

import math
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy.sparse import csr_array

from synthwright.core.candidate import Candidate, Provenance
from synthwright.core.determinism import limit_blas_threads
from synthwright.core.domain import Domain
from synthwright.core.jit import map_on_threads
from synthwright.core.seed import Seed
from synthwright.core.table import Table, concat_rows
from synthwright.schemas.plan import Plan
from synthwright.schemas.study import Study
from synthwright.synthesis.methods import DERIVED
from synthwright.synthesis.private.allocation import count_particles
from synthwright.synthesis.private.balancing import draw_balanced_sample
from synthwright.synthesis.private.decoding import RowDecoder
from synthwright.synthesis.private.measurements import NoisyMeasurements, View
from synthwright.synthesis.private.moments import MomentQueries, calibrate_weights
from synthwright.synthesis.private.random_field import RandomField
from synthwright.synthesis.private.workload import Workload, build_workload
from synthwright.synthesis.weights import adjust_weights

METHOD_NAME = "private_marginals"
_CHUNK_ROWS = 65_536
_MIN_POOL_SIZE, _MAX_POOL_SIZE = 20_000, 200_000
_POOL_SIZE_PER_ROW = 8
_MAX_POOL_CODES = 6_000_000  # Particles times columns.
_MAX_BALANCED_TABLES = 420
_MAX_BALANCED_CELLS = 40_000
_ANNEALING_STEPS = 8


@dataclass(frozen=True, repr=False, eq=False)
class FittedPrivateSynthesizer:
    """Holds nothing but `measurements`, public inputs, and what follows from them and a seed."""

    measurements: NoisyMeasurements
    study: Study
    plan: Plan
    workload: Workload
    decoder: RowDecoder
    field: RandomField
    queries: MomentQueries | None

    def sample(self, row_count: int | None, seed: Seed) -> Candidate:
        """Draw the plan's implicates. Without `row_count`, it is the plan's or the noisy one."""
        row_count = row_count or self.plan.rows or self.measurements.row_count
        implicates = tuple(
            self._draw_implicate(row_count, seed.derive_child("implicate", index))
            for index in range(self.plan.implicates)
        )
        methods = dict.fromkeys(self.decoder.spaces, METHOD_NAME)
        methods |= dict.fromkeys(self.workload.formulas, DERIVED)
        candidate = Candidate(implicates, Provenance(methods, None, self.measurements.row_count))
        return self._adjust_weights(candidate, seed)

    @limit_blas_threads(["scipy.optimize"])
    def _draw_implicate(self, row_count: int, seed: Seed) -> Table:
        chunk_count = math.ceil(row_count / _CHUNK_ROWS)

        def draw_chunk(index: int) -> Table:
            chunk_row_count = len(range(index, row_count, chunk_count))
            return self._draw_chunk(chunk_row_count, seed.create_rng(index))

        return concat_rows(map_on_threads(draw_chunk, range(chunk_count)))

    def _draw_chunk(self, row_count: int, rng: np.random.Generator) -> Table:
        """Grow a copy of the field's particles to a pool, and draw a balanced sample from it."""
        field, decoder = self.field.copy(), self.decoder
        pool_limit = min(_MAX_POOL_SIZE, _MAX_POOL_CODES // len(decoder.spaces))
        pool_size = max(min(_POOL_SIZE_PER_ROW * row_count, pool_limit), _MIN_POOL_SIZE)
        pool_size = max(pool_size, 3 * row_count // 2)
        if pool_size > 4 * field.particles.shape[1]:
            field.update_particles(pool_size // 2, rng)
        field.update_particles(pool_size, rng)
        particles, weights = field.particles, field.compute_final_weights()
        matrix, pool = csr_array((pool_size, 0)), None
        if self.queries or self.study.survey.self_weighting:
            pool = decoder.build_table(decoder.draw_valid_rows(particles, rng))
            if self.queries:
                matrix = self.queries.build_matrix(pool)
                weights = calibrate_weights(matrix, weights, self.measurements.moments)
            if self.study.survey.self_weighting:
                weights = weights * np.maximum(pool.get_weights_or_ones(), 1e-30)
        tables = self._list_balanced_tables(rng)
        chosen = draw_balanced_sample(particles, weights, tables, matrix, row_count, rng)
        if pool is not None:
            return pool.take(chosen)
        return decoder.build_table(decoder.draw_valid_rows(particles.take(chosen, axis=1), rng))

    def _list_balanced_tables(self, rng: np.random.Generator) -> list[tuple[View, ...]]:
        """The columns, then up to a limit the targets, the measured tables, pairs and triples."""
        names = list(self.decoder.spaces)
        margins, measured = self.field.tables[: len(names)], self.field.tables[len(names) :]
        views = [view for (view,) in margins]
        targets = [
            tuple(views[names.index(name)] for name in target.columns)
            for target in self.workload.targets
        ]
        tables = [*targets, *measured]
        for order in (2, 3):
            if math.comb(len(views), order) <= 20 * _MAX_BALANCED_TABLES:
                cliques = list(combinations(views, order))
                tables += [cliques[index] for index in rng.permutation(len(cliques))]
        tables = [t for t in tables if math.prod(v.size for v in t) <= _MAX_BALANCED_CELLS]
        return list(dict.fromkeys([*margins, *tables[:_MAX_BALANCED_TABLES]]))

    def _adjust_weights(self, candidate: Candidate, seed: Seed) -> Candidate:
        """Rake the survey weights to the study's totals, or else to the noisy total."""
        first = candidate.implicates[0]
        if (weights := first.get_weights()) is None or not weights.sum() > 0:
            return candidate
        total = self.study.survey.population or self.measurements.weight_total
        total = total or float(weights.mean()) * self.measurements.row_count
        return adjust_weights(candidate, first, self.study, self.plan, total, seed)


@limit_blas_threads()
def fit_measurements(
    measurements: NoisyMeasurements, domain: Domain, study: Study, plan: Plan, seed: Seed
) -> FittedPrivateSynthesizer:
    """Fit a random field to `measurements`, with the rules and derived columns of `study`."""
    workload, rng = build_workload(study, domain), seed.create_rng("private fit")
    decoder, row_count = RowDecoder.create(measurements, domain, workload), measurements.row_count
    scale = float(np.median([each.scale for each in measurements.marginals] or [row_count]))
    particle_count = count_particles(row_count, scale, len(measurements.histograms))
    zeros = decoder.find_structural_zeros(rng)
    field = RandomField(measurements.histograms, zeros, row_count, particle_count, rng)
    for marginal in measurements.marginals:
        field.add_marginal(marginal)
    # The penalty falls by steps, since one step would leave all the weight on a few particles.
    first_factor = max(row_count / max(scale, field.particle_weight) / 4, 1)
    for factor in (*np.geomspace(first_factor, 1, _ANNEALING_STEPS), 1, 1):
        field.update_particles(particle_count, rng, factor)
    queries = None
    if measurements.moments:
        reference = decoder.deserialize_table(measurements.reference_rows)
        relative_scale = measurements.moments[0].scale / row_count
        queries = MomentQueries.fit(workload.moments, reference, relative_scale)
    return FittedPrivateSynthesizer(measurements, study, plan, workload, decoder, field, queries)
