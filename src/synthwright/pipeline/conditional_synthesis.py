"""Step 2 for given values: rows from a fitted synthesizer's conditional distribution.

Nothing is fitted or calibrated to the real rows that have those values. Common values are matched
among the synthesizer's ordinary rows, and the remaining rows are completed by importance sampling.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from synthwright.core.arrays import Ints
from synthwright.core.candidate import Candidate, Provenance
from synthwright.core.column import MIN_UNITS, ColumnType, Role
from synthwright.core.errors import DataError, StudyError
from synthwright.core.expression import parse_expression
from synthwright.core.progress import Progress
from synthwright.core.seed import Seed
from synthwright.core.table import Table, concat_rows
from synthwright.core.unit_counts import count_units
from synthwright.pipeline.given_values import (
    GivenValues,
    check_given_rules,
    find_blanks,
    read_given_values,
)
from synthwright.pipeline.synthesis import FittedPipeline, finalize_implicates, sample_candidate
from synthwright.synthesis.base import FittedSynthesizer
from synthwright.synthesis.design_columns import add_design_columns
from synthwright.synthesis.methods import DERIVED, MAPPED
from synthwright.synthesis.multi_select import FittedMultiSelectSynthesizer
from synthwright.synthesis.rejection_sampling import (
    MatchSettings,
    format_rare_subgroup_error,
    match_rows,
    match_units,
)
from synthwright.synthesis.sequential.completion import check_given_rows, complete_rows
from synthwright.synthesis.sequential.likelihood import Surrogates, fit_surrogates
from synthwright.synthesis.sequential.synthesizer import FittedSequentialSynthesizer
from synthwright.synthesis.weights import WeightTotalError

# Matching stops below these rates: the first where importance sampling can take over.
MIN_ACCEPTANCE_RATE, MIN_LAST_RESORT_RATE = 0.005, 2e-5
MIN_MATCHED_FRACTION = 0.05  # Of the given rows. A smaller set of them gets no pool of its own.
_EXAMPLE_ROWS = 16


def prepare_conditioning(fitted: FittedPipeline, seed: Seed, progress: Progress) -> Surrogates:
    """Fit the further models that `sample_conditionally` needs. The default method needs none."""
    sequential = _get_sequential_synthesizer(fitted.synthesizer)
    if sequential is None:
        return {}
    return fit_surrogates(sequential, seed.derive_child("surrogates"), progress)


def draw_example(fitted: FittedPipeline, seed: Seed) -> Candidate[Any]:
    """Draw a small candidate, for its provenance and its releasable metadata."""
    return fitted.synthesizer.sample(_get_fixed_pool_size(fitted) or _EXAMPLE_ROWS, seed)


def sample_any_row_count(
    fitted: FittedPipeline, row_count: int | None, seed: Seed, progress: Progress
) -> Candidate[Any]:
    """Call `sample_candidate`. If `row_count` weights cannot meet the totals, keep their scale."""
    try:
        return sample_candidate(fitted, seed, row_count)
    except WeightTotalError:
        if row_count is None or fitted.study.clusters or fitted.study.tables:
            raise
    candidate = sample_conditionally(fitted, {}, {}, row_count, seed, progress)
    notice = f"The weights keep the sample's scale: {row_count:,} of them cannot meet the totals."
    notices = (*candidate.provenance.notices, notice)
    return replace(candidate, provenance=replace(candidate.provenance, notices=notices))


def sample_conditionally(
    fitted: FittedPipeline,
    surrogates: Surrogates,
    given: GivenValues,
    row_count: int | None,
    seed: Seed,
    progress: Progress,
) -> Candidate:
    """Draw one implicate with the `given` values: `row_count` rows, or those of a data frame."""
    is_frame, study = isinstance(given, pd.DataFrame), fitted.study
    _check_supported(fitted, given, row_count)
    example = draw_example(fitted, seed.derive_child("example"))
    modelled_names = (n for n in example.implicates[0].names if n in fitted.training.names)
    table = read_given_values(given, example.implicates[0].select(modelled_names), study)
    check_given_rules(table, fitted.training, study)
    is_free = _find_free_cells(table, fitted.training)
    if not is_frame:
        if names := list(is_free.columns[is_free.any()]):
            raise DataError(
                f"given: {names[0]} is never blank, or too rarely to release. Give it a value, or "
                "leave it out."
            )
        row_indices = np.zeros(row_count or fitted.default_row_count, np.int64)
        table, is_free = table.take(row_indices), is_free.iloc[row_indices]
    if study.grouping is None:
        implicate, warnings = _sample_rows(
            fitted, surrogates, example, table, is_free, seed, progress
        )
    else:
        implicate, warnings = match_units(fitted.synthesizer, table, study.grouping, seed), []
    # The rows are no sample of the population, so no combining rule applies.
    notices = (*example.provenance.notices, *warnings)
    provenance = replace(example.provenance, rule=None, clamped={}, notices=notices)
    candidate = Candidate((implicate,), provenance)
    candidate = finalize_implicates(_keep_weight_scale(fitted, implicate), candidate, seed)
    return add_design_columns(candidate, fitted.training, fitted.design, study, seed)


def _check_supported(fitted: FittedPipeline, given: GivenValues, row_count: int | None) -> None:
    study, is_frame = fitted.study, isinstance(given, pd.DataFrame)
    if fitted.plan.is_partial:
        raise StudyError("given: a partial synthesis has the data's own rows. Fit a full one.")
    if study.clusters or study.tables:
        raise StudyError(
            f"given: the rows of {'`clusters`' if study.clusters else 'related `tables`'} depend "
            "on each other, and cannot be drawn for given values. Filter a larger sample."
        )
    if is_frame and study.grouping:
        raise StudyError(
            "given: households and panels are drawn in whole units, so single rows cannot be "
            "completed. Give a dictionary of columns that are constant within a unit."
        )
    if is_frame and row_count not in (None, len(given)):
        raise StudyError("given: a data frame sets the number of rows. Leave out `rows`.")


def _find_free_cells(given: Table, training: Table) -> pd.DataFrame:
    """Mask the blank cells of `given` in the columns that are blank for under `MIN_UNITS` units."""

    def is_never_blank(name: str) -> bool:
        if not len(training):  # A private synthesizer has a domain, and no rows.
            return training.get_column(name).required
        return count_units(training.units, find_blanks(training, name)) < MIN_UNITS

    masks = {name: find_blanks(given, name) & is_never_blank(name) for name in given.names}
    return pd.DataFrame(masks, index=range(len(given)))


def _sample_rows(
    fitted: FittedPipeline,
    surrogates: Surrogates,
    example: Candidate,
    given: Table,
    is_free: pd.DataFrame,
    seed: Seed,
    progress: Progress,
) -> tuple[Table, list[str]]:
    """Return a row for each row of `given`, in which the cells of `is_free` are drawn, too."""
    synthesizer, tables, row_indices, warnings = fitted.synthesizer, [], [], []
    # A multi-select column has a sampler for each option, and none of its own.
    is_expanded = any(column.separator for column in given.columns)
    sequential = None if is_expanded else _get_sequential_synthesizer(synthesizer)
    for pattern_index, indices in enumerate(_group_rows(is_free)):
        part = given.select(is_free.columns[~is_free.iloc[indices[0]].to_numpy(bool)]).take(indices)
        part_seed, pending = seed.derive_child("given", pattern_index), np.arange(len(part))
        if sequential:
            warnings += check_given_rows(sequential, part)
        if not sequential or len(part) >= MIN_MATCHED_FRACTION * len(given):
            settings = MatchSettings(MIN_ACCEPTANCE_RATE)
            if not sequential:
                binned_names = _list_unconstrained_numbers(fitted, example.provenance, part)
                pool_size = _get_fixed_pool_size(fitted)
                settings = MatchSettings(MIN_LAST_RESORT_RATE, binned_names, pool_size)
            matches, matched = match_rows(synthesizer, part, settings, part_seed, progress)
            tables += matches
            row_indices += [indices[each] for each in matched]
            pending = np.setdiff1d(pending, np.concatenate(matched))
        if not len(pending):
            continue
        if not sequential:
            raise DataError(format_rare_subgroup_error(part))
        is_whole = len(pending) == len(given)
        table = complete_rows(
            sequential, surrogates, part.take(pending), is_whole, part_seed, progress
        )
        if isinstance(synthesizer, FittedMultiSelectSynthesizer):
            expanded = replace(example, implicates=(table,))
            (table,) = synthesizer.collapse_columns(expanded, part_seed).implicates
        tables.append(table)
        row_indices.append(indices[pending])
    return concat_rows(tables).take(np.argsort(np.concatenate(row_indices))), warnings


def _get_fixed_pool_size(fitted: FittedPipeline) -> int | None:
    """A private synthesizer rakes its own weights, so their scale follows its row count."""
    is_raked = fitted.study.differential_privacy and fitted.training.get_weights() is not None
    return fitted.default_row_count if is_raked else None


def _list_unconstrained_numbers(
    fitted: FittedPipeline, provenance: Provenance, given: Table
) -> tuple[str, ...]:
    """List the numbers and dates of `given` that can change in a row without breaking anything."""
    formulas = [
        *(plan.formula for plan in fitted.plan.columns.values() if plan.formula),
        *(text for step in fitted.study.gold.steps for text in (step.derive or {}).values()),
    ]
    constrained = {name for name, m in provenance.methods.items() if m in (DERIVED, MAPPED)}
    constrained.update(*(parse_expression(text).columns for text in formulas))
    for names in (set(parse_expression(rule).columns) for rule in fitted.study.rules):
        constrained |= set() if names <= set(given.names) else names
    return tuple(
        column.name
        for column in given.columns
        if column.kind is not ColumnType.CATEGORY
        and column.name not in constrained
        and not any(column.name in description for description in provenance.relations)
    )


def _group_rows(is_free: pd.DataFrame) -> list[Ints]:
    """Return the row indices of each distinct row of `is_free`."""
    if not is_free.to_numpy().any():
        return [np.arange(len(is_free))]
    return list(is_free.groupby(list(is_free)).indices.values())


def _get_sequential_synthesizer(fitted: FittedSynthesizer) -> FittedSequentialSynthesizer | None:
    inner = fitted.inner if isinstance(fitted, FittedMultiSelectSynthesizer) else fitted
    return inner if isinstance(inner, FittedSequentialSynthesizer) else None


def _keep_weight_scale(fitted: FittedPipeline, implicate: Table) -> FittedPipeline:
    """Return `fitted` without the population's totals, which a subgroup must not be raked to."""
    if fitted.weight_total is None:
        return fitted
    survey = fitted.study.survey.model_copy(update={"population": None, "totals": {}})
    (name,) = implicate.get_names_with_role(Role.WEIGHT)
    total = float(np.nansum(implicate.get_numbers(name)))
    if survey.self_weighting:
        total = fitted.weight_total * len(implicate) / fitted.default_row_count
    study = fitted.study.model_copy(update={"survey": survey})
    return replace(fitted, study=study, weight_total=total or None)
