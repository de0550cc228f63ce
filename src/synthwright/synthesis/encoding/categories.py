"""Categorical encoding. A rare category is generalized, pooled or resampled."""

from dataclasses import replace

import numpy as np
import pandas as pd

from synthwright.core.arrays import Ints
from synthwright.core.code_hierarchy import list_ancestors
from synthwright.core.column import MIN_UNITS, Column
from synthwright.core.rare_levels import RareLevelTreatment, treat_rare_levels
from synthwright.core.spill import spill_array
from synthwright.core.unit_counts import count_units, count_units_per_code
from synthwright.synthesis.encoding.base import BLANK, CODE_DTYPE, ColumnEncoder, EncodedColumn

MAX_LEVELS = np.iinfo(CODE_DTYPE).max - 2


class CategoricalEncoder(ColumnEncoder):
    """Code k is `levels[k - 1]`, and the last code is `rare_code`."""

    def __init__(self, column: Column, values: pd.Categorical, unit_ids: Ints | None) -> None:
        treatment = treat_rare_levels(column, values, unit_ids)
        self.warning = _format_rare_level_warning(column.name, treatment)
        column = replace(column, pool_rare_as=treatment.pooled_label)
        self.levels, codes = encode_common_levels(
            treatment.values, unit_ids, column.public, column.pool_rare_as, column.withheld_levels
        )
        self.size = self.unordered_count = len(self.levels) + 2
        self.rare_code = self.size - 1
        if not self.levels and (codes == self.rare_code).any():
            codes[:] = BLANK
            self.warning = (
                f"{column.name} is blank throughout: fewer than {MIN_UNITS} units hold each of "
                "its categories. Merge them, or declare them public."
            )
        self.training = EncodedColumn(self, spill_array(codes))
        released_levels = set(self.levels)
        self.column = replace(
            column,
            value_labels={
                k: label for k, label in column.value_labels.items() if k in released_levels
            },
            missing_codes=tuple(code for code in column.missing_codes if code in released_levels),
            levels=column.levels and self.levels,
        )

    def from_donors(self, row_indices: Ints, rng: np.random.Generator) -> EncodedColumn:
        return self.training.take(row_indices)

    def from_labels(self, values: pd.Categorical) -> EncodedColumn:
        """Encode `values`. An unreleasable label gets a parent, the pooled level or `rare_code`."""
        codes = {level: code for code, level in enumerate(self.levels, 1)}
        fallback_code = codes.get(self.column.pool_rare_as or "", self.rare_code)

        def encode_label(label: str) -> int | None:
            is_generalized = self.column.has_hierarchy and label not in codes
            lineage = list_ancestors(label) if is_generalized else [label]
            return next((codes[level] for level in lineage if level in codes), fallback_code)

        recode = [*(codes.get(k) or encode_label(k) for k in values.categories.tolist()), BLANK]
        return EncodedColumn(self, np.array(recode, CODE_DTYPE)[values.codes])

    def decode(self, encoded: EncodedColumn) -> tuple[pd.Series, None]:
        return pd.Series(to_categorical(encoded.codes, self.levels)), None


def _format_rare_level_warning(name: str, treatment: RareLevelTreatment) -> str | None:
    shares = treatment.shares
    outcomes = {
        "fall back to a parent code": shares.generalized,
        f"are pooled as {treatment.pooled_label}": shares.pooled,
        "are redrawn from the other categories": shares.redrawn,
    }
    clauses = [
        f"{outcome} in {f'{share:.0%}' if share >= 0.01 else 'under 1%'} of rows"
        for outcome, share in outcomes.items()
        if share
    ]
    return f"In {name}, categories that few hold {', and '.join(clauses)}." if clauses else None


def encode_common_levels(
    values: pd.Categorical,
    unit_ids: Ints | None,
    public: tuple[str, ...],
    pooled_label: str | None = None,
    withheld: tuple[str, ...] = (),
) -> tuple[tuple[str, ...], Ints]:
    """Return the releasable levels of `values`, and each row's code.

    A level is releasable if it has `MIN_UNITS` units and is not in `withheld`, or if it is in
    `public`. Rare levels get the code of `pooled_label` if releasable, or else the last code.
    """
    labels = values.categories
    codes = values.codes.astype(np.int64) + 1
    unit_counts = count_units_per_code(codes, len(labels) + 1, unit_ids)[1:]
    is_common = (unit_counts >= MIN_UNITS) & ~labels.isin(withheld)
    is_common |= labels.isin(public) & (unit_counts > 0)
    is_common[np.argsort(-unit_counts, kind="stable")[MAX_LEVELS:]] = False
    levels = tuple(labels[is_common])
    recode = np.where(is_common, np.cumsum(is_common), len(levels) + 1)
    encoded = np.append(BLANK, recode).astype(CODE_DTYPE)[codes]
    is_rare = encoded > len(levels)
    if pooled_label in levels:
        encoded[is_rare] = levels.index(pooled_label) + 1
    elif pooled_label is not None and count_units(unit_ids, is_rare) >= MIN_UNITS:
        levels = (*levels, pooled_label)
    return levels, encoded


def to_categorical(codes: Ints, levels: tuple[str, ...]) -> pd.Categorical:
    """Decode `codes`, where code k is `levels[k - 1]` and 0 is blank."""
    return pd.Categorical.from_codes(codes.astype(np.int32) - 1, pd.Index(levels, dtype="str"))
