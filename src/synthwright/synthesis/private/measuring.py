"""The private mechanism: the only code of private synthesis that is given confidential rows.

It follows AIM (McKenna, Mullins, Sheldon and Miklau 2022): measure each column, then repeatedly
select a marginal that the model fits badly, measure it, and refit. Every noise sample and every
selection comes from `PrivateSession`. All else is a deterministic function of their outputs.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from synthwright.core.arrays import Floats, Ints
from synthwright.core.column import Column, ColumnType, Role
from synthwright.core.determinism import limit_blas_threads
from synthwright.core.domain import Domain
from synthwright.core.table import Table
from synthwright.privacy.budget import PrivacyBudget
from synthwright.privacy.mechanisms import PrivateSession, compute_gaussian_scale
from synthwright.synthesis.private.allocation import (
    ROUNDING_SHARE,
    ROW_COUNT_SHARE,
    WEIGHT_TOTAL_SHARE,
    TablePricing,
    compute_analysis_rho,
    compute_histogram_budget,
    count_particles,
)
from synthwright.synthesis.private.binning import NumberGrid
from synthwright.synthesis.private.coarsening import assign_codes, list_views
from synthwright.synthesis.private.decoding import RowDecoder
from synthwright.synthesis.private.encoding import compute_bin_ranges, encode_cells
from synthwright.synthesis.private.histograms import (
    count_with_noise,
    has_undeclared_levels,
    measure_histogram,
    sum_with_noise,
)
from synthwright.synthesis.private.measurements import Histogram, Marginal, NoisyMeasurements, View
from synthwright.synthesis.private.moments import MomentQueries
from synthwright.synthesis.private.random_field import RandomField
from synthwright.synthesis.private.selection import MAX_TABLE_CELLS, MarginalSelector
from synthwright.synthesis.private.tabulation import TableLayout
from synthwright.synthesis.private.workload import Workload

_ROUND_COUNT = 24  # Of selection and refitting, if every table has the typical size.
_REFERENCE_ROW_COUNT = 16_000
_MAX_NUMBER_GROUPS, _MAX_WEIGHT_GROUPS = 20, 7


def needs_key_release(domain: Domain, workload: Workload) -> bool:
    """Whether `measure_table` needs a budget with a positive `threshold_delta`."""
    return any(map(has_undeclared_levels, workload.list_measured_columns(domain)))


@limit_blas_threads()
def measure_table(
    table: Table, domain: Domain, workload: Workload, budget: PrivacyBudget
) -> NoisyMeasurements:
    """Measure `table`, in which no unit has more than `budget.rows_per_unit` rows, at `budget`."""
    session, columns = PrivateSession(budget), workload.list_measured_columns(domain)
    table = replace(table.select(domain.names), columns=domain.columns)
    histogram_budget = compute_histogram_budget(columns, budget)
    thresholds = [workload.thresholds.get(column.name, ()) for column in columns]
    histograms = [
        measure_histogram(table, column, each, session, histogram_budget)
        for column, each in zip(columns, thresholds, strict=True)
    ]
    row_count = _measure_row_count(len(table), histograms, session)
    views, weight_total = [], None
    codes = np.empty((len(columns), len(table)), np.uint8)
    for index, (column, histogram) in enumerate(zip(columns, histograms, strict=True)):
        cut_points = NumberGrid.from_column(
            column, histogram.decimals, thresholds[index]
        ).cut_points
        histogram = replace(histogram, codes=assign_codes(histogram, row_count, cut_points))
        histograms[index] = histogram
        codes[index] = np.array(histogram.codes, np.uint8)[encode_cells(table, histogram)]
        views.append(list_views(index, histogram, row_count, column.ordered, cut_points))
        if column.role is Role.WEIGHT:
            weight_total = _measure_total(table.get_numbers(column.name), histogram, session)
    measurements = NoisyMeasurements(row_count, weight_total, tuple(histograms))
    decoder = RowDecoder.create(measurements, domain, workload)
    analysis_rho = compute_analysis_rho(workload.analysis_count, session.remaining_rho)
    indices = {column.name: index for index, column in enumerate(columns)}
    marginals = []
    for table_names in workload.tables:
        if table_views := _choose_views([views[indices[name]] for name in table_names], columns):
            marginals.append(measure_marginal(codes, table_views, session, analysis_rho))
    targets = {
        tuple(indices[n] for n in each.columns): each.importance for each in workload.targets
    }
    code_counts = [max(histogram.codes) + 1 for histogram in histograms]
    selector = MarginalSelector(codes, code_counts, views, targets)
    rng = np.random.default_rng(0)  # For the model's particles, which are public.
    reserved_rho = analysis_rho * len(workload.moments) + ROUNDING_SHARE * budget.rho
    pricing = TablePricing.create(
        len(columns), row_count, session.remaining_rho - reserved_rho, budget.rows_per_unit
    )
    particle_count = count_particles(row_count, pricing.scale, len(columns))
    zeros = decoder.find_structural_zeros(rng)
    field = RandomField(histograms, zeros, row_count, particle_count, rng)
    for marginal in marginals:
        field.add_marginal(marginal)
    marginals += _measure_selected(codes, field, selector, pricing, session, reserved_rho, rng)
    measurements = replace(measurements, marginals=tuple(marginals))
    if not workload.moments:
        return measurements
    field.update_particles(_REFERENCE_ROW_COUNT, rng)
    names = [name for use_case in workload.moments for name in use_case.columns]
    names += table.get_names_with_role(Role.WEIGHT)
    reference_rows = decoder.serialize_rows(decoder.draw_valid_rows(field.particles, rng), names)
    reference = decoder.deserialize_table(reference_rows)
    scale = compute_gaussian_scale(budget.rows_per_unit, analysis_rho)
    queries = MomentQueries.fit(workload.moments, reference, scale / row_count)
    moments = queries.measure_sums(table, session, analysis_rho) if queries else ()
    return replace(measurements, moments=moments, reference_rows=reference_rows)


def _measure_row_count(
    row_count: int, histograms: Sequence[Histogram], session: PrivateSession
) -> int:
    """The inverse-variance mean of a noisy `row_count` and the totals of categorical histograms."""
    rho = ROW_COUNT_SHARE * session.budget.rho
    (noisy_count,), scale = count_with_noise(np.zeros(row_count, np.int64), 1, session, rho)
    untrimmed = [histogram for histogram in histograms if not histogram.mean_positions]
    totals = [noisy_count, *(sum(histogram.counts) for histogram in untrimmed)]
    variances = [scale**2, *(len(each.counts) * each.scale**2 for each in untrimmed)]
    return max(round(np.average(totals, weights=1 / np.array(variances))), 1)


def _measure_total(weights: Floats, histogram: Histogram, session: PrivateSession) -> float:
    """The noisy total of `weights`, each clipped to the range of `histogram`."""
    limit = max(compute_bin_ranges(histogram)[1][-1] / 10.0 ** (histogram.decimals or 0), 1e-30)
    fractions = np.clip(np.nan_to_num(weights), 0, limit) / limit
    rho = WEIGHT_TOTAL_SHARE * session.budget.rho
    (total,), _ = sum_with_noise(fractions, np.zeros(len(weights), np.int64), 1, session, rho)
    return float(max(total, 1) * limit)


def measure_marginal(
    codes: Ints, views: tuple[View, ...], session: PrivateSession, rho: float
) -> Marginal:
    """The noisy table of `views`. Each row of the code matrix `codes` adds 1 to one count."""
    counts = TableLayout([views]).count_records(codes)
    noisy_counts, scale = session.add_gaussian_noise(counts, session.budget.rows_per_unit, rho)
    return Marginal(views, tuple(noisy_counts.astype(np.float64).tolist()), scale)


def _choose_views(views: Sequence[Sequence[View]], columns: Sequence[Column]) -> tuple[View, ...]:
    """The views for a use case's table, from the `views` of each of its columns.

    A category keeps its levels and a number gets about its deciles, as far as the table fits.
    """
    options = []
    for each in filter(None, views):
        column = columns[each[0].column]
        limit = _MAX_WEIGHT_GROUPS if column.role is Role.WEIGHT else _MAX_NUMBER_GROUPS
        is_category = column.kind is ColumnType.CATEGORY
        options.append([view for view in each if is_category or view.size <= limit] or [each[-1]])
    while math.prod(each[0].size for each in options) > MAX_TABLE_CELLS:
        largest = max(options, key=lambda each: each[0].size)
        options = [rest for each in options if (rest := each[each is largest :])]
    return tuple(each[0] for each in options)


def _measure_selected(
    codes: Ints,
    field: RandomField,
    selector: MarginalSelector,
    pricing: TablePricing,
    session: PrivateSession,
    reserved_rho: float,
    rng: np.random.Generator,
) -> Iterator[Marginal]:
    """Select and measure marginals, and add them to `field`, until only `reserved_rho` remains."""
    batch_size = math.ceil(pricing.table_count / _ROUND_COUNT)
    while selector.has_candidates:
        field.update_particles(field.particles.shape[1], rng)
        for views in selector.select_tables(field, batch_size, pricing, session, rng):
            cell_count = math.prod(view.size for view in views)
            rho = pricing.noise_rho * float(pricing.compute_relative_cost(cell_count))
            available_rho = session.remaining_rho - reserved_rho
            is_last = available_rho < rho + pricing.selection_rho + pricing.noise_rho / 2
            marginal = measure_marginal(codes, views, session, available_rho if is_last else rho)
            field.add_marginal(marginal)
            yield marginal
            if is_last:
                return
