"""Gives an earlier release the column names and types of the current gold-standard dataset."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from synthwright.core.candidate import PartialImplicate
from synthwright.core.column import Column, ColumnType, Role
from synthwright.core.progress import Progress
from synthwright.core.table import Table
from synthwright.evaluation.context import MetricContext, ReferenceData, Score
from synthwright.evaluation.measurement import (
    MeasurementsByRequest,
    measure_requests,
    to_measurement,
)
from synthwright.evaluation.thresholds import MetricRequest
from synthwright.gold import preprocessing
from synthwright.io.formatting import format_column
from synthwright.io.time_formatting import parse_time_labels
from synthwright.schemas.metrics import METRICS
from synthwright.schemas.study import Study

_MAX_COMPARED_ROWS = 2**20
_MIN_OVERLAP = 0.5  # The fraction of values that must convert, or match, for the same column.


@dataclass(frozen=True, repr=False, eq=False)
class AlignedRelease:
    table: Table
    """The columns that could be aligned, in the order of the real table."""
    uncertain_names: tuple[str, ...]
    """Columns of `table` that had another name or other codes, and so could mask a copied row."""
    inconvertible_names: tuple[str, ...]
    """Columns of both tables whose earlier values have no equivalent in the current type."""
    dropped_names: tuple[str, ...]
    """Columns of the earlier release that the real table lacks."""


def align_release(earlier: Table, real: Table, study: Study) -> AlignedRelease:
    """Align `earlier` with `real`: by name, by the study's `rename` steps, then by values."""
    old_names = {name: name for name in earlier.names if name in real.names}
    for step in study.gold.steps:
        for old_name, name in (step.rename or {}).items():
            if old_name in earlier.names and old_name not in real.names and name in real.names:
                old_names.setdefault(name, old_name)
    inferred_renames = dict(_infer_renames(earlier, real, old_names))
    old_names |= inferred_renames
    converted = {
        name: _convert_column(earlier.select([old_names[name]]), real.select([name]), study)
        for name in real.names
        if name in old_names
    }
    aligned = {
        name: column_table for name, column_table in converted.items() if column_table is not None
    }
    table = Table(
        tuple(real.get_column(name) for name in aligned),
        pd.DataFrame(
            {name: column_table.frame.iloc[:, 0] for name, column_table in aligned.items()},
            copy=False,
        ),
        {
            name: codes
            for name, column_table in aligned.items()
            for codes in column_table.missing.values()
        },
        earlier.units,
    )
    structural_names = (
        *(study.grouping.id_columns if study.grouping else ()),
        *study.cluster_columns,
    )
    return AlignedRelease(
        table,
        tuple(
            name
            for name in aligned
            if name in inferred_renames
            or _compute_similarity(real.select([name]), table.select([name])) < _MIN_OVERLAP
        ),
        tuple(name for name in converted if name not in aligned),
        tuple(n for n in earlier.names if n not in {*old_names.values(), *structural_names}),
    )


def _infer_renames(
    earlier: Table, real: Table, old_names: dict[str, str]
) -> Iterator[tuple[str, str]]:
    """Pairs of a current and an earlier name, most similar distributions first."""
    similarities = {
        (name, old_name): _compute_similarity(real.select([name]), earlier.select([old_name]))
        for name in real.names
        if name not in old_names
        for old_name in earlier.names
        if old_name not in old_names.values()
        and earlier.get_column(old_name).kind is real.get_column(name).kind
    }
    used_names: set[str] = set()
    for pair in sorted(similarities, key=similarities.__getitem__, reverse=True):
        if similarities[pair] >= _MIN_OVERLAP and used_names.isdisjoint(pair):
            used_names.update(pair)
            yield pair


def _compute_similarity(real: Table, earlier: Table) -> float:
    """One minus the total variation distance of two columns. Numbers are cut at the deciles."""
    first, second = (
        table.frame.iloc[:: 1 + len(table) // _MAX_COMPARED_ROWS, 0].dropna()
        for table in (real, earlier)
    )
    if first.empty or second.empty:
        return 0.0
    if real.columns[0].kind is not ColumnType.CATEGORY:
        numbers = [real.columns[0].to_numbers(values) for values in (first, second)]
        edges = np.quantile(numbers[0], np.linspace(0, 1, 11))
        first, second = (pd.Series(np.searchsorted(edges, values)) for values in numbers)
    frequencies = [values.astype(str).value_counts(normalize=True) for values in (first, second)]
    return float(1 - frequencies[0].sub(frequencies[1], fill_value=0).abs().sum() / 2)


def _convert_column(earlier: Table, real: Table, study: Study) -> Table | None:
    """The one column of `earlier` in the type of the one of `real`, or None if that is unknown."""
    (old,), (new,) = earlier.columns, real.columns
    if old.kind is new.kind:
        return earlier
    values = earlier.frame[old.name]
    if old.kind is ColumnType.CATEGORY:
        return _parse_labels(values, old, new)
    if new.kind is ColumnType.DATE and new.time_format.is_verbatim:  # Such as 19701103.
        return _parse_labels(pd.Series(format_column(earlier, old.name), dtype="str"), old, new)
    if new.kind is not ColumnType.CATEGORY:
        return None
    for step in study.gold.steps:
        if step.band and old.kind is ColumnType.NUMBER and step.band.column == new.name:
            band = step.band.model_copy(update={"column": old.name, "into": None})
            return preprocessing.bin_column(earlier, band)[0]
    real_labels = pd.Series(real.frame[new.name].cat.categories)
    lookup = dict(zip(_parse_values(real_labels, old), real_labels, strict=True))
    labels = values.dropna().map(lookup)
    if labels.notna().sum() < _MIN_OVERLAP * len(labels):
        return None
    labels = labels.astype(object).fillna(values.dropna().astype(str)).reindex(values.index)
    if old.name in earlier.missing:
        labels = labels.fillna(pd.Series(earlier.missing[old.name]).astype(object))
    return Table((new,), pd.DataFrame({new.name: labels.astype("str").astype("category")}))


def _parse_labels(values: pd.Series, old: Column, new: Column) -> Table | None:
    """A category as numbers or dates. A label that is neither becomes a missing code."""
    labels = values.astype("str")
    is_code = labels.isin([*old.missing_codes, *new.missing_codes])
    parsed = _parse_values(labels.mask(is_code), new)
    if parsed.count() < _MIN_OVERLAP * labels.mask(is_code).count():
        return None
    codes = pd.Categorical(labels.where(parsed.isna()))
    return Table((new,), pd.DataFrame({new.name: parsed}), {new.name: codes})


def _parse_values(labels: pd.Series, column: Column) -> pd.Series:
    if column.kind is ColumnType.DATE or column.time_format.is_duration:
        return parse_time_labels(labels, column)
    return pd.to_numeric(labels, errors="coerce").astype(np.float64)


JOINT_NOTE_PREFIX = "Together with the earlier releases."
_LINKAGE_WARNING = (
    "An earlier release was partial too. Match rates are measured for each release on its own, "
    "not for an intruder who links the releases by their kept columns."
)


def measure_joint_risk(
    context: MetricContext,
    earlier: Sequence[Table],
    requests: Sequence[MetricRequest],
    progress: Progress,
) -> tuple[MeasurementsByRequest, list[str]]:
    """The joint measurements of the risk `requests`, and warnings about what they exclude.

    Each table of `earlier` is attacked on every column that it shares with the real rows, pooled
    with the candidate and the other tables that have those columns. A measurement that cannot be
    made has no value, which makes its check inconclusive.
    """
    reference = context.reference
    releases = [align_release(t, reference.real.table, reference.study) for t in earlier]
    results: MeasurementsByRequest = defaultdict(list)
    for request in requests:
        reasons = dict.fromkeys(_list_undefined_reasons(context, request, earlier, releases))
        results[request] += [
            to_measurement(request, Score(None, note=reason)) for reason in reasons
        ]
    for names in _list_column_sets(releases):
        tables = [release.table for release in releases if set(names) <= set(release.table.names)]
        pooled_results = _measure_pooled(context, names, tables, requests, progress)
        for request, measurements in pooled_results.items():
            results[request] += measurements
    warnings = []
    if dropped_names := sorted({name for release in releases for name in release.dropped_names}):
        warnings.append(
            "Earlier releases have columns that these data lack, so the joint risk leaves them "
            f"out: {', '.join(dropped_names)}."
        )
    is_partial = context.candidate.provenance.is_partial
    if is_partial and any(isinstance(table, PartialImplicate) for table in earlier):
        warnings.append(_LINKAGE_WARNING)
    annotated = {
        request: [
            replace(m, note=f"{JOINT_NOTE_PREFIX} {m.note or ''}".strip()) for m in measurements
        ]
        for request, measurements in results.items()
    }
    return annotated, warnings


def _list_undefined_reasons(
    context: MetricContext,
    request: MetricRequest,
    earlier: Sequence[Table],
    releases: Sequence[AlignedRelease],
) -> Iterator[str]:
    """Why the joint risk of `request` cannot be measured in full."""
    provenance = context.candidate.provenance
    for table, release in zip(earlier, releases, strict=True):
        is_linkage = METRICS[request.metric].synthesis == "partial"
        if isinstance(table, PartialImplicate):
            if context.reference.has_holdout:
                yield "One was a partial synthesis of every row, so the holdout is no control."
            elif is_linkage and (
                set(table.provenance.kept) & set(release.table.names) - set(provenance.kept)
                or table.provenance.some_rows_kept > provenance.some_rows_kept
            ):
                yield "One kept columns or rows that this candidate synthesizes."
        if is_linkage:
            continue
        if not release.table.names:
            yield "One has no column in common with these data."
        for name in release.inconvertible_names:
            if name in (request.scope.columns or (name,)):
                yield f"Column {name!r} had another type, and its values cannot be converted."


def _list_column_sets(releases: Sequence[AlignedRelease]) -> list[tuple[str, ...]]:
    """Each release's columns, with and without the uncertain ones, and the columns of them all."""
    column_sets = []
    for release in releases:
        names = release.table.names
        column_sets += [names, tuple(n for n in names if n not in release.uncertain_names)]
    column_sets = list(filter(None, column_sets))
    for first in column_sets[:1]:
        column_sets.append(tuple(n for n in first if all(n in names for names in column_sets)))
    return list(dict.fromkeys(filter(None, column_sets)))


def _measure_pooled(
    context: MetricContext,
    names: tuple[str, ...],
    tables: Sequence[Table],
    requests: Sequence[MetricRequest],
    progress: Progress,
) -> MeasurementsByRequest:
    """Measure `requests` on the columns `names` of the candidate and `tables`."""
    reference, candidate = context.reference, context.candidate
    if names != reference.encoder.names:
        is_protected = reference.is_protected[reference.is_member]
        gold, study, seed = reference.gold, reference.study, reference.seed
        reference = ReferenceData(
            gold, names, study, seed, sealed=reference.is_sealed, is_protected=is_protected,
            is_large=reference.is_large,
        )  # fmt: skip
    pools: dict[tuple[Table, ...], dict[MetricRequest, MetricRequest]] = defaultdict(dict)
    for request in requests:
        if restricted := _restrict_request(request, reference):
            for pool in _list_pools(request, candidate.implicates, tables):
                pools[pool][request] = restricted
    results: MeasurementsByRequest = defaultdict(list)
    for pool, restricted_requests in pools.items():
        pooled = MetricContext(reference, replace(candidate, implicates=pool))
        pooled_results = measure_requests(pooled, restricted_requests.values(), progress)
        for request, restricted in restricted_requests.items():
            results[request] += pooled_results[restricted]
    return results


def _restrict_request(request: MetricRequest, reference: ReferenceData) -> MetricRequest | None:
    """`request` on the columns of `reference`, or None if it is undefined for them."""
    metric = METRICS[request.metric]
    columns = tuple(name for name in request.scope.columns if name in reference.encoder.names)
    has_roles = reference.get_names_with_role(Role.KEY) and (
        columns or reference.get_names_with_role(Role.SENSITIVE)
    )
    if (
        metric.synthesis == "partial"
        or (request.scope.columns and not columns)
        or (metric.needs_roles and not has_roles)
    ):
        return None
    return replace(request, scope=replace(request.scope, columns=columns))


def _list_pools(
    request: MetricRequest, implicates: Sequence[Table], tables: Sequence[Table]
) -> list[tuple[Table, ...]]:
    if request.scope.leave_one_out:  # The baseline is undefined beyond twice the training rows.
        return [(table,) for table in tables]
    if METRICS[request.metric].is_per_unit:  # Without unit ids, no entire unit is disclosed.
        tables = [table for table in tables if table.units is not None]
    return [(*implicates, *tables)] if tables else []
