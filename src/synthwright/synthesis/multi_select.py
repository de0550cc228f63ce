"""Synthesizes multi-select columns option by option, around any other synthesizer.

Each column is expanded to one indicator per option. Its own name goes to the answer's first option,
which carries blanks and exclusive options such as "None of these".
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from synthwright.core.arrays import Ints, Mask
from synthwright.core.candidate import Candidate
from synthwright.core.column import MIN_UNITS, Column, ColumnType
from synthwright.core.errors import DataError
from synthwright.core.grouping import concat_columns
from synthwright.core.multi_select import MAX_OPTIONS
from synthwright.core.rare_levels import POOLED_LABEL, count_units_per_part, list_level_parts
from synthwright.core.seed import Seed
from synthwright.core.string_array import DictionaryArray, to_string_array
from synthwright.core.table import Table, encode_levels
from synthwright.core.unit_counts import count_units, count_units_per_code
from synthwright.schemas.plan import Plan
from synthwright.synthesis.base import (
    ColumnSummary,
    FittedSynthesizer,
    SynthesisOptions,
    Synthesizer,
)

_INDICATOR_LEVELS = ("0", "1")


@dataclass(frozen=True, repr=False, eq=False)
class OptionSet:
    """The releasable options of one column, in the order in which answers list them."""

    column: Column
    options: tuple[str, ...]
    is_exclusive: Mask  # The option never occurs with another, and has no indicator.
    max_selected: int
    has_rare_options: bool

    @property
    def indicator_names(self) -> dict[int, str]:
        """Each indicator's name, by the index of its option."""
        return {
            index: f"{self.column.name}[{option}]"
            for index, option in enumerate(self.options)
            if not self.is_exclusive[index]
        }


class MultiSelectSynthesizer:
    """Wraps the synthesizer that `create_inner` constructs. Other tables pass through unchanged."""

    def __init__(
        self, options: SynthesisOptions, create_inner: Callable[[SynthesisOptions], Synthesizer]
    ) -> None:
        self._options, self._create_inner = options, create_inner

    def describe_columns(self, training: Table) -> Sequence[ColumnSummary]:
        synthesizer, expanded, _ = self._expand_columns(training)
        return synthesizer.describe_columns(expanded)

    def fit(self, training: Table, seed: Seed) -> FittedSynthesizer:
        synthesizer, expanded, option_sets = self._expand_columns(training)
        fitted = synthesizer.fit(expanded, seed)
        return FittedMultiSelectSynthesizer(fitted, option_sets) if option_sets else fitted

    def _expand_columns(self, table: Table) -> tuple[Synthesizer, Table, list[OptionSet]]:
        plan, option_sets = self._options.plan, []
        for column in table.columns:
            if column.separator is not None and column.name not in plan.keep:
                option_set, expansion = expand_column(table, column)
                table = concat_columns([table, expansion])
                plan = extend_plan(plan, column.name, expansion.names[1:])
                option_sets.append(option_set)
        return self._create_inner(replace(self._options, plan=plan)), table, option_sets


@dataclass(frozen=True, repr=False, eq=False)
class FittedMultiSelectSynthesizer:
    inner: FittedSynthesizer
    option_sets: Sequence[OptionSet]

    def sample(self, row_count: int, seed: Seed) -> Candidate:
        return self.collapse_columns(self.inner.sample(row_count, seed), seed)

    def collapse_columns(self, candidate: Candidate, seed: Seed) -> Candidate:
        """Join the options of each multi-select column in a `candidate` of `inner`."""
        implicates, provenance = list(candidate.implicates), candidate.provenance
        for option_set in self.option_sets:
            name, indicator_names = option_set.column.name, option_set.indicator_names.values()
            implicates = [
                collapse_column(table, option_set, seed.create_rng("options", name, index))
                for index, table in enumerate(implicates)
            ]
            notice = f"{name} is drawn option by option." + (
                " The options that few hold are pooled or left out."
                if option_set.has_rare_options
                else ""
            )
            provenance = replace(
                provenance,
                methods={n: m for n, m in provenance.methods.items() if n not in indicator_names},
                notices=(*provenance.notices, notice),
            )
        return replace(candidate, implicates=tuple(implicates), provenance=provenance)


def extend_plan(plan: Plan, name: str, indicator_names: Sequence[str]) -> Plan:
    """Give the indicators of column `name` its settings, and its uses as a predictor."""
    columns = {
        target: settings.model_copy(update={"predictors": (*predictors, *indicator_names)})
        if name in (predictors := settings.predictors or ())
        else settings
        for target, settings in plan.columns.items()
    }
    if settings := columns.get(name):
        for index, indicator_name in enumerate(indicator_names):
            inputs = settings.predictors and (
                *settings.predictors,
                name,
                *indicator_names[:index],
            )
            columns[indicator_name] = settings.model_copy(
                update={"predictors": inputs, "within": None}
            )
    return plan.model_copy(update={"columns": columns})


def expand_column(table: Table, column: Column) -> tuple[OptionSet, Table]:
    """The options of `column`, and a table of its first option and its indicators."""
    values = table.frame[column.name].array.remove_unused_categories()
    level_indices, parts = list_level_parts(column, values.categories)
    unit_counts = count_units_per_part(values, level_indices, parts, table.units)
    is_rare = ~parts.isin([*unit_counts.index[unit_counts >= MIN_UNITS], *column.public])
    pooled_label = column.pool_rare_as or POOLED_LABEL
    parts = parts.where(~is_rare, pooled_label)
    if count_units(table.units, np.isin(values.codes, level_indices[parts == pooled_label])) < (
        MIN_UNITS
    ):
        level_indices, parts = level_indices[parts != pooled_label], parts[parts != pooled_label]
    option_indices, options = parts.factorize(sort=True)
    if not 0 < len(options) <= MAX_OPTIONS:
        raise DataError(
            f"columns.{column.name}.separator must split it into 1 to {MAX_OPTIONS} options that "
            f"{MIN_UNITS} units hold. Correct it, or set it to false."
        )
    # Each option's position in each level, from 1. The extra row is for blanks.
    positions = np.zeros((len(values.categories) + 1, len(options)), np.int16)
    starts = np.searchsorted(level_indices, level_indices)
    positions[level_indices, option_indices] = np.arange(len(parts)) - starts + 1
    order = _order_options(positions)
    options, is_selected = tuple(options[order]), positions[:, order] > 0
    selected_counts = is_selected.sum(axis=1)
    is_exclusive = ~is_selected[selected_counts > 1].any(axis=0)
    # A cap that many answers reach comes from the question, as in "tick up to three".
    is_capped = count_units(table.units, (selected_counts == selected_counts.max())[values.codes])
    max_selected = selected_counts.max() if is_capped >= 4 * MIN_UNITS else len(options)
    option_set = OptionSet(column, options, is_exclusive, int(max_selected), bool(is_rare.any()))

    arrays = {column.name: _list_first_options(values, is_selected, option_set, table.units)}
    columns = [replace(column, separator=None, pool_rare_as=None, levels=options)]
    for index, name in option_set.indicator_names.items():
        if name in table.names:
            raise DataError(
                f"An option of {column.name} collides with the column {name}. Rename it."
            )
        codes = is_selected[values.codes, index].astype(np.int8)
        arrays[name] = pd.Categorical.from_codes(codes, pd.Index(_INDICATOR_LEVELS, dtype="str"))
        columns.append(Column(name, ColumnType.CATEGORY, column.role, levels=_INDICATOR_LEVELS))
    return option_set, Table(tuple(columns), pd.DataFrame(arrays))


def _list_first_options(
    values: pd.Categorical, is_selected: Mask, option_set: OptionSet, unit_ids: Ints | None
) -> pd.Categorical:
    """Each row's first option, where `is_selected` has the options of each level of `values`.

    An option that is seldom first gives way to the last common one, as its indicator keeps it. An
    answer with no releasable option keeps its rare level, so that it is redrawn.
    """
    options = option_set.options
    indices = np.where(is_selected.any(axis=1), is_selected.argmax(axis=1), len(options))
    counts = count_units_per_code(indices[values.codes], len(options) + 1, unit_ids)[:-1]
    is_common, has_indicator = counts >= MIN_UNITS, ~option_set.is_exclusive
    if len(common_indices := np.flatnonzero(is_common & has_indicator)):
        indices[np.append(~is_common & has_indicator, False)[indices]] = common_indices[-1]
    labels = [
        options[index] if index < len(options) else level
        for level, index in zip(values.categories, indices, strict=False)
    ]
    text = DictionaryArray.from_categorical(values).rename_levels(to_string_array(labels))
    return text.to_categorical()


def _order_options(positions: np.ndarray) -> list[int]:
    """Order the columns of `positions` so that an option precedes those that it mostly precedes."""
    precedences = np.array(
        [((column[:, None] < positions) & (column[:, None] > 0)).sum(0) for column in positions.T]
    )
    remaining, order = list(range(positions.shape[1])), []
    while remaining:
        counts = precedences[np.ix_(remaining, remaining)]
        order.append(remaining.pop(int(np.maximum(counts - counts.T, 0).sum(axis=0).argmin())))
    return order


def collapse_column(table: Table, option_set: OptionSet, rng: np.random.Generator) -> Table:
    """Join the options that each row of `table` selects, and drop their indicators."""
    column, options = option_set.column, option_set.options
    is_selected = np.zeros((len(table), len(options) + 1), np.bool_)  # The last is for blanks.
    for index, name in option_set.indicator_names.items():
        is_selected[:, index] = table.frame[name] == _INDICATOR_LEVELS[1]
    first_indices = encode_levels(table, column.name, options)
    is_single = np.append(option_set.is_exclusive, True)[first_indices] | ~is_selected.any(axis=1)
    is_selected[is_single] = False
    is_selected[is_single, first_indices[is_single]] = True
    while len(rows := np.flatnonzero(is_selected.sum(axis=1) > option_set.max_selected)):
        priorities = rng.random((len(rows), len(options) + 1)) * is_selected[rows]
        is_selected[rows, priorities.argmax(axis=1)] = False
    patterns, codes = np.unique(np.packbits(is_selected, axis=1), axis=0, return_inverse=True)
    assert column.separator is not None
    levels = [
        column.separator.join(o for o, bit in zip(options, bits, strict=False) if bit) or None
        for bits in np.unpackbits(patterns, axis=1)
    ]
    text = DictionaryArray(to_string_array([""] * len(levels)), codes)
    values = text.rename_levels(to_string_array(levels)).sort_levels().to_categorical()
    released = replace(
        table.get_column(column.name),
        separator=column.separator,
        pool_rare_as=(column.pool_rare_as or POOLED_LABEL) if option_set.has_rare_options else None,
        levels=None,
    )
    table = concat_columns([table, Table((released,), pd.DataFrame({column.name: values}))])
    indicator_names = set(option_set.indicator_names.values())
    return table.select(name for name in table.names if name not in indicator_names)
