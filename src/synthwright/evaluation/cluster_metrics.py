"""Metrics of the levels above the person, such as classes and schools."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import wraps
from itertools import islice, product

import numpy as np
import pandas as pd
from sklearn.neighbors import NearestNeighbors

from synthwright.core.arrays import Floats, Ints
from synthwright.core.clusters import NO_CLUSTER, compute_cluster_codes, is_constant_within
from synthwright.core.column import MIN_UNITS, ColumnType
from synthwright.core.grouping import NO_ROW, GroupIndex
from synthwright.core.table import Table
from synthwright.core.unit_counts import count_units_per_code
from synthwright.evaluation.context import (
    MIN_ROWS,
    MetricContext,
    MetricFunction,
    MetricUndefinedError,
    Scope,
    Score,
    memoize,
)
from synthwright.evaluation.intervals import compute_bonferroni_z
from synthwright.evaluation.risk.outlying_matches import ScoredPairs, count_outlying_matches
from synthwright.evaluation.weighted_statistics import (
    Estimate,
    compute_group_means,
    compute_ks_distance,
)

_MIN_CORRELATION = 0.05  # A smaller intraclass correlation has no useful relative error.
_MAX_LEVELS = 3
_MAX_WAVES = 30
_MIN_LEVEL_FRACTION = 0.05
_KS_CRITICAL_VALUE = 1.63  # At 1%, for a statistic scaled by the root of the effective size.
_MAX_UNSEEN_EVENTS = 3  # The upper 95% confidence bound of a count of zero.
_COPY_ALPHA = 0.005
_MAX_COVARIANCES = 60
_ISOLATION_FACTOR, _MIN_ISOLATION_SCORE, _MIN_ISOLATION_COLUMNS = 3, 1.2, 10
_MIN_DISTANCE = 0.01  # Root mean square, in standard deviations between clusters.
_MAX_PROFILED_CLUSTERS = 5000  # The largest are the easiest to recognize.


@dataclass(frozen=True, repr=False, eq=False)
class _Variable:
    """A number within `bounds`, its change since a panel's previous record, or one level."""

    column: str
    level: str | None = None
    is_change: bool = False
    bounds: tuple[float, float] = (-np.inf, np.inf)

    def evaluate(self, table: Table) -> Floats:
        if self.level is not None:
            return np.asarray(table.frame[self.column] == self.level, float)
        values = table.get_numbers(self.column)
        if self.is_change:
            previous = GroupIndex.from_table(table).find_neighbors(-1)
            values = np.where(previous == NO_ROW, np.nan, values - values[previous])
        return values.clip(*self.bounds)


def _require_clusters(metric_function: MetricFunction) -> MetricFunction:
    @wraps(metric_function)
    def measure_if_clustered(context: MetricContext, scope: Scope) -> list[Score]:
        names = context.reference.study.cluster_columns
        if any(set(names) - set(table.names) for table in context.candidate.implicates):
            raise MetricUndefinedError(f"The synthetic file lacks {' or '.join(names)}.")
        if names and scope.subgroup is not None:
            return []
        return metric_function(context, scope) if names else []

    return measure_if_clustered


@memoize
def _get_codes(context: MetricContext, table: Table) -> list[Ints]:
    return compute_cluster_codes(table, context.reference.study.cluster_columns)


@memoize
def list_constant_columns(context: MetricContext, level: int) -> list[str]:
    """The columns that have one value in each real cluster of `level`."""
    real = context.reference.gold.combined
    codes = _get_codes(context, real)[level]
    return [name for name in context.encoder.names if is_constant_within(real, name, codes)]


@memoize
def _list_variables(context: MetricContext, scope: Scope) -> list[_Variable]:
    real, study, variables = context.reference.gold.combined, context.reference.study, []
    has_waves = study.panel and all(t.units is not None for t in context.candidate.implicates)
    for name in context.encoder.get_names(context.get_column_indices(scope)):
        if real.get_column(name).kind is ColumnType.CATEGORY:
            shares = real.frame[name].value_counts().iloc[:_MAX_LEVELS] / len(real)
            is_common = shares.between(_MIN_LEVEL_FRACTION, 1 - _MIN_LEVEL_FRACTION)
            variables += [_Variable(name, level) for level in shares.index[is_common]]
            continue
        for is_change in (False, True) if has_waves else (False,):
            variable = _Variable(name, is_change=is_change)
            values = variable.evaluate(real)
            if np.isfinite(values).sum() >= MIN_ROWS:
                low, high = np.nanquantile(values, [0.005, 0.995])
                variables += [replace(variable, bounds=(low, high))] if low < high else []
    return variables


def estimate_intraclass_correlation(values: Floats, codes: Ints) -> Estimate:
    """The one-way ANOVA estimate for the clusters `codes`, with its linearized standard error."""
    is_observed = np.isfinite(values) & (codes != NO_CLUSTER)
    values, codes = values[is_observed], pd.factorize(codes[is_observed])[0]
    sizes, count = np.bincount(codes), len(values)
    if not 1 < len(sizes) < count or not np.ptp(values):
        return Estimate(0.0, 0.0)
    values = (values - values.mean()) / values.std()
    between = np.bincount(codes, values) ** 2 / sizes
    totals = np.bincount(codes, values**2)
    within_variance = (totals - between).sum() / (count - len(sizes))
    effective_count = count - sizes @ sizes / count
    contributions = between - within_variance * (1 - 1 / len(sizes))
    variance = contributions.sum() / effective_count
    correlation = variance / (variance + within_variance)
    error = np.linalg.norm(contributions - correlation * totals) / effective_count
    return Estimate(max(float(correlation), 0.0), float(error))


def _evaluate_within_waves(context: MetricContext, variable: _Variable, table: Table) -> Floats:
    """`variable`, centered in each wave if it is a number of a panel with few waves.

    A multilevel model has an effect for each wave. Without it, growth over time would pass for a
    difference between clusters that are seen at different times.
    """
    values, panel = variable.evaluate(table), context.reference.study.panel
    if panel is None or variable.level is not None or panel.time not in context.encoder.names:
        return values
    if context.reference.gold.combined.frame[panel.time].nunique() > _MAX_WAVES:
        return values
    means = pd.Series(values).groupby(pd.factorize(table.frame[panel.time])[0]).transform("mean")
    return np.where(np.isclose(values, means, rtol=1e-12, atol=0), 0, values - means)


@_require_clusters
def compute_intraclass_correlation(context: MetricContext, scope: Scope) -> list[Score]:
    """For each level and column, the relative error of the intraclass correlation.

    The value is the error beyond the variation between samples of clusters, and the upper bound is
    the error as measured, except for a column that describes the innermost clusters, which is no
    outcome of a multilevel model. A category counts with its worst common level, and a panel's
    number with the worse of its values and its changes.
    """
    real, implicates = context.reference.gold.combined, context.candidate.implicates
    comparisons = []
    for variable in _list_variables(context, scope):
        values = [_evaluate_within_waves(context, variable, t) for t in (real, *implicates)]
        for level, name in enumerate(context.reference.study.cluster_columns):
            if variable.column in list_constant_columns(context, level):
                continue
            (expected, error), *synthetic = (
                estimate_intraclass_correlation(each, _get_codes(context, table)[level])
                for each, table in zip(values, (real, *implicates), strict=True)
            )
            estimates, errors = np.transpose(synthetic)
            noise = np.hypot(error, np.linalg.norm(errors) / len(errors))
            scale = max(expected, _MIN_CORRELATION)
            difference = abs(estimates.mean() - expected)
            comparisons.append(((variable.column, name), difference / scale, noise / scale))
    z = compute_bonferroni_z(context.z, 2 * len(comparisons))
    worst: dict[tuple[str, str], Floats] = {}
    for columns, difference, noise in comparisons:
        excess = max(difference - z * noise, 0)
        high = excess if columns[0] in list_constant_columns(context, -1) else difference
        worst[columns] = np.maximum(worst.get(columns, 0), (excess, high))
    scores = [Score(v, v, high, columns=columns) for columns, (v, high) in worst.items()]
    return sorted(scores, key=lambda score: -(score.high or 0))


def _count_members(codes: Ints, member_ids: Ints | None) -> Ints:
    """The number of distinct `member_ids`, or else of rows, in each cluster of `codes`."""
    return count_units_per_code(codes + 1, codes.max(initial=0) + 2, member_ids)[1:]


def _list_sizes(context: MetricContext, table: Table) -> Iterator[Floats]:
    """For each level, the clusters' numbers of units, and of clusters of the level below."""
    levels = _get_codes(context, table)
    for codes, inner_codes in zip(levels, [*levels[1:], None], strict=True):
        yield _count_members(codes, table.units).astype(float)
        yield np.ones(1) if inner_codes is None else _count_members(codes, inner_codes) * 1.0


@_require_clusters
def compute_cluster_sizes(context: MetricContext, scope: Scope) -> list[Score]:
    """For each level, the Kolmogorov-Smirnov distance of the sizes, beyond sampling noise.

    A file may have the sizes of the training rows, or of those with the holdout.
    """

    def compute_excess(real: Floats, synthetic: Floats) -> float:
        distance = compute_ks_distance(*((x, np.ones(len(x))) for x in (real, synthetic)))
        return max(distance - _KS_CRITICAL_VALUE * (1 / len(real) + 1 / len(synthetic)) ** 0.5, 0)

    gold, names = context.reference.gold, context.reference.study.cluster_columns
    parts = zip(*(_list_sizes(context, t) for t in context.candidate.implicates), strict=True)
    synthetic = [np.concatenate(sizes) for sizes in parts]
    excesses = np.min(
        [
            list(map(compute_excess, _list_sizes(context, real), synthetic, strict=True))
            for real in (gold.training, gold.combined)
        ],
        axis=0,
    )
    by_level = zip(names, excesses.reshape(-1, 2).max(axis=1), strict=True)
    return [Score(excess, excess, excess, columns=(name,)) for name, excess in by_level]


def _compute_split_fraction(codes: Ints, values: Ints) -> float:
    """The share of the groups in `codes` that have several `values`."""
    counts = count_units_per_code(codes + 1, codes.max(initial=0) + 2, values)[1:]
    return float(np.mean(counts > 1))


@_require_clusters
def compute_broken_clusters(context: MetricContext, scope: Scope) -> list[Score]:
    """The share of clusters that vary in a column which is constant in every real one.

    Likewise, the share of units in several clusters if no real unit is. Unless the study declares
    the constant, the rate that so few real clusters could conceal is subtracted.
    """
    real, scores = context.reference.gold.combined, []
    for level, cluster in enumerate(context.reference.study.clusters):
        real_codes = _get_codes(context, real)[level]
        is_nested = real.units is not None and not _compute_split_fraction(
            pd.factorize(real.units)[0], real_codes
        )
        chance_rate = _MAX_UNSEEN_EVENTS / (real_codes.max(initial=0) + 1)
        scores.append(Score(0.0, columns=(cluster.id,)))
        for table in context.candidate.implicates:
            codes = _get_codes(context, table)[level]
            for name in list_constant_columns(context, level):
                rate = _compute_split_fraction(codes, pd.factorize(table.frame[name])[0])
                rate -= 0 if name in cluster.constant else chance_rate
                scores += [Score(rate, columns=(name, cluster.id))] if rate > 0 else []
            if is_nested and table.units is not None:
                rate = _compute_split_fraction(pd.factorize(table.units)[0], codes)
                rate -= _MAX_UNSEEN_EVENTS / len(pd.unique(real.units))
                note = "Some units are in several clusters, and no real one is."
                scores += [Score(rate, columns=(cluster.id,), note=note)] if rate > 0 else []
    return scores


def _build_profiles(table: Table, codes: Ints, variables: Sequence[_Variable]) -> list[Floats]:
    """Two profiles of each cluster with `MIN_UNITS` units, the largest clusters first.

    One has its log size and the means of `variables`, which a redrawn cluster would repeat. The
    other adds their covariances, which single out a cluster whose rows were copied.
    """
    sizes = _count_members(codes, table.units)
    count = min(np.count_nonzero(sizes >= MIN_UNITS), _MAX_PROFILED_CLUSTERS)
    selected = np.argsort(-sizes, kind="stable")[:count]

    def compute_means(values: Floats) -> Floats:
        return compute_group_means(values, codes, len(sizes))

    values = [variable.evaluate(table) for variable in variables]
    means = list(map(compute_means, values))
    deviations = [x - np.append(mean, np.nan)[codes] for x, mean in zip(values, means, strict=True)]
    pairs = ((i, i + gap) for gap in range(len(values)) for i in range(len(values) - gap))
    covariances = [
        compute_means(deviations[i] * deviations[j]) for i, j in islice(pairs, _MAX_COVARIANCES)
    ]
    profiles = np.column_stack([np.log(sizes.clip(min=1)), *means, *covariances])[selected]
    return [profiles[:, : 1 + len(means)], profiles]


def _score_nearest_pairs(profiles: Floats) -> ScoredPairs:
    """Each profile with its nearest, scored by how much nearer it is than the next few are."""
    frame = pd.DataFrame(profiles)
    standardized = ((frame - frame.mean()) / frame.std()).dropna(axis=1, how="all").fillna(0)
    neighbors = NearestNeighbors(n_neighbors=MIN_UNITS).fit(standardized.assign(constant=0).values)
    distances, indices = neighbors.kneighbors()
    distances = distances + _MIN_DISTANCE * np.sqrt(max(standardized.shape[1], 1))
    scales, own_indices = np.log(distances[:, 1:].mean(axis=1)), np.arange(len(profiles))
    scores = (scales + scales[indices[:, 0]]) / 2 - np.log(distances[:, 0])
    first, second = np.sort([own_indices, indices[:, 0]], axis=0)
    return ScoredPairs(first, second, scores)


def _count_isolated_matches(pairs: ScoredPairs, real_count: int) -> int:
    """The real clusters whose match scores several times as high as any within one file.

    A few dozen clusters are too few to fit a tail that would single out one copy. In many
    dimensions, however, chance leaves a nearest neighbor hardly nearer than the next ones.
    """
    is_tested = (pairs.first < real_count) & (pairs.second >= real_count)
    best_control_score = float(pairs.scores[~is_tested].max(initial=0))
    cutoff = max(_ISOLATION_FACTOR * best_control_score, _MIN_ISOLATION_SCORE)
    return len(np.unique(pairs.first[is_tested & (pairs.scores > cutoff)]))


@_require_clusters
def count_copied_clusters(context: MetricContext, scope: Scope) -> list[Score]:
    """For each level, the clusters whose size and means repeat a real cluster's beyond chance."""
    gold, implicates = context.reference.gold, context.candidate.implicates
    names, variables = context.reference.study.cluster_columns, _list_variables(context, scope)
    references = [gold.training, *([gold.combined] if len(gold.holdout) else [])]
    alpha, scores = _COPY_ALPHA / 2 / len(names) / len(references) / len(implicates), []
    for level, name in enumerate(names) if variables else ():
        profiles = {
            table: _build_profiles(table, _get_codes(context, table)[level], variables)
            for table in (*references, *implicates)
        }
        counts = [0.0]
        for reference, implicate, kind in product(references, implicates, range(2)):
            real, synthetic = profiles[reference][kind], profiles[implicate][kind]
            if min(len(real), len(synthetic)) >= MIN_UNITS:
                pairs = _score_nearest_pairs(np.vstack([real, synthetic]))
                rng = context.seed.create_rng("copied clusters")
                sizes = (len(real), 0, len(synthetic))
                counts.append(count_outlying_matches(pairs, sizes, alpha, rng))
                if real.shape[1] >= _MIN_ISOLATION_COLUMNS:
                    counts.append(_count_isolated_matches(pairs, len(real)))
        scores.append(Score(max(counts), max(counts), max(counts), columns=(name,)))
    return scores
