"""The factor by which a combining rule's variance must grow to allow for the bias of synthesis.

The combining rules assume that the synthesis models are correct. Protection shrinks the models, and
real tables have relations that they miss, so the bias is measured for each candidate.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtr

from synthwright.core.arrays import Floats, Ints
from synthwright.core.candidate import Candidate, CombiningRule
from synthwright.core.column import ColumnType, Role
from synthwright.core.dataset import Dataset
from synthwright.core.determinism import limit_blas_threads
from synthwright.core.grouping import GroupIndex, concat_columns, take_with_prefix
from synthwright.core.parallel import select_mapper
from synthwright.core.row_blocks import list_block_slices, sort_by_block
from synthwright.core.seed import Seed
from synthwright.core.table import Table
from synthwright.evaluation.related.context import build_view_study
from synthwright.evaluation.related.views import (
    add_parent_ids,
    build_number_table,
    join_ancestors,
    list_value_columns,
)
from synthwright.evaluation.sampling_design import (
    SamplingDesign,
    find_outer_clusters,
    find_sampling_design,
)
from synthwright.evaluation.weighted_statistics import compute_group_means
from synthwright.inference.analysis_battery import AnalysisBattery, draw_analysis_battery
from synthwright.inference.combining_rules import combine_estimates
from synthwright.schemas.study import Study

# The factor is published, so it takes few values: it is no usable statistic of the training rows.
INFLATION_FACTORS = tuple(
    round(mantissa * 10.0**exponent, 1)
    for exponent in range(6)
    for mantissa in (1, 1.2, 1.5, 2, 3, 5, 7)
)
# The least mean coverage of 95% intervals. A response has few terms, so its mean is noisier.
_TARGET_COVERAGES = {"kind": 0.95, "response": 0.9}
_TOLERANCE = 0.002  # So that an exact interval, with 95% coverage, needs no inflation.
_MIN_GROUP_TERMS = 20
_MIN_GROUP_ROWS = 200_000


@limit_blas_threads()
def measure_variance_inflation(
    training: Table | Dataset, candidate: Candidate[Any], seed: Seed, study: Study | None = None
) -> float:
    """Return the least of `INFLATION_FACTORS` at which undeclared analyses reach their coverage.

    A random battery of analyses is run on `training` and on the implicates of `candidate`, with the
    strata and clusters of `study`. The result is 1 if no analysis can be estimated. Of related
    tables, each is joined with its ancestors, and the largest factor counts.
    """
    study, provenance = study or Study(), candidate.provenance
    sizes = (len(candidate.implicates[0]), len(training))
    if isinstance(training, Table):
        names = [name for name in training.names if name not in provenance.kept]
        tables = [
            _add_context_columns(t, training, study) for t in (training, *candidate.implicates)
        ]
        if (blocks := candidate.source_blocks) is not None:
            tables[0] = sort_by_block(tables[0], blocks)
        return _measure_tables(tables, names, provenance.rule, sizes, study, seed, blocks)
    factors = [1.0]
    for name in training.schema.partitioned_names:
        view_study = build_view_study(study, training, name)
        tables = [
            add_parent_ids(join_ancestors(each, name), each, name, view_study.cluster_columns)
            for each in (training, *candidate.implicates)
        ]
        names = list_value_columns(training, name)
        factors.append(_measure_tables(tables, names, provenance.rule, sizes, view_study, seed))
    return max(factors)


def _add_context_columns(table: Table, training: Table, study: Study) -> Table:
    """The columns of `training` in `table`, and the predictors that analysts derive from them.

    Those are the head's or the previous record's values, and the means of the outermost cluster.
    """
    table = table.select(name for name in training.names if name in table.names)
    parts, names = [table], [name for name in table.names if name not in study.cluster_columns]
    if study.grouping is not None:
        constant_names = GroupIndex.from_table(training).find_constant_columns(training)
        varying = table.select(name for name in names if name not in constant_names)
        rows = GroupIndex.from_table(table).find_neighbors(-1 if study.panel else 0)
        parts.append(take_with_prefix(varying, "previous", rows))
    if study.clusters and (clusters := find_outer_clusters(table, study)) is not None:
        means = {
            f"cluster.{name}": compute_group_means(table.get_numbers(name), clusters, len(table))
            for name in names
            if (column := table.get_column(name)).kind is ColumnType.NUMBER
            and column.role is not Role.WEIGHT
        }
        parts.append(build_number_table({n: x[clusters] for n, x in means.items()}, len(table)))
    return concat_columns(parts)


def _measure_tables(
    tables: Sequence[Table],
    response_names: Sequence[str],
    rule: CombiningRule | None,
    sizes: tuple[int, int],
    study: Study,
    seed: Seed,
    blocks: Ints | None = None,
) -> float:
    """The factor for `tables`: the training rows, then the implicates. `sizes` are k and n.

    With `blocks`, the rows of each table are in the order of their blocks.
    """
    id_names = (*study.cluster_columns, study.survey.strata, study.survey.sampling_units)
    training = tables[0].select(name for name in tables[0].names if name not in id_names)
    if rule is None or not training.names:
        return 1.0
    battery = draw_analysis_battery(training, response_names, seed.create_rng("analysis battery"))
    designs = {table: find_sampling_design(table, study) for table in tables}
    map_tables = select_mapper(len(training))
    fits = np.array(
        [*map_tables(lambda t: _estimate_terms(battery, t, designs[t], blocks), tables)]
    )
    (real_estimates, real_variances), synthetic = fits[0], fits[1:]
    df = min(np.inf if d is None else d.count_degrees_of_freedom() for d in designs.values())
    combined = combine_estimates(
        synthetic[:, 0], synthetic[:, 1], rule,
        row_count=sizes[0], training_row_count=sizes[1], design_df=df,
    )  # fmt: skip
    # A variance of 0 has no ratio. It arises if a term varies between strata alone.
    errors = np.sqrt(np.where(real_variances > 0, real_variances, np.nan))
    return select_inflation_factor(
        (combined.estimate - real_estimates) / errors,
        (combined.high - combined.estimate) / errors,
        battery.describe_terms(),
        df,
    )


def _estimate_terms(
    battery: AnalysisBattery, table: Table, design: SamplingDesign | None, blocks: Ints | None
) -> Floats:
    """`battery.estimate_terms`, in a large table as the mean over groups of whole blocks.

    The groups are independent samples, unless the clusters of `design` span them.
    """
    if blocks is None or design is not None:
        return battery.estimate_terms(table, design)
    slices = list_block_slices(blocks, len(table))
    group_count = np.clip(len(table) // _MIN_GROUP_ROWS, 1, len(slices))
    groups = [
        slice(slices[indices[0]].start, slices[indices[-1]].stop)
        for indices in np.array_split(np.arange(len(slices)), group_count)
    ]
    fits = np.array([battery.estimate_terms(table.view_rows(rows)) for rows in groups])
    shares = np.array([rows.stop - rows.start for rows in groups]) / len(table)
    return np.array([shares @ fits[:, 0], shares**2 @ fits[:, 1]])


def select_inflation_factor(
    differences: Floats, margins: Floats, groups: pd.DataFrame, df: float = np.inf
) -> float:
    """Return the least of `INFLATION_FACTORS` at which every group of terms reaches its coverage.

    `differences` are the combined estimates minus the training estimates, and `margins` are the
    half-widths of the intervals, both in training standard errors. `groups` has each term's `kind`
    and `response`. The training estimate's own error is taken as Student's t with `df` degrees of
    freedom and independent of the difference, which is conservative if synthesis shrinks it.
    """
    is_measured = np.isfinite(differences + margins)
    if not is_measured.any():
        return 1.0
    widths = np.outer(margins, np.sqrt(INFLATION_FACTORS))
    coverage = stdtr(df, widths - differences[:, None]) - stdtr(df, -widths - differences[:, None])
    coverage, groups = coverage[is_measured], groups[is_measured]
    surpluses = [
        coverage[indices].mean(axis=0) - target
        for name, target in _TARGET_COVERAGES.items()
        for indices in groups.groupby(name).indices.values()
        if len(indices) >= _MIN_GROUP_TERMS
    ]
    surpluses.append(coverage.mean(axis=0) - _TARGET_COVERAGES["kind"])
    return INFLATION_FACTORS[int(np.searchsorted(np.min(surpluses, axis=0)[:-1], -_TOLERANCE))]
