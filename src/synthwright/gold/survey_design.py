"""Renumbers a sample's strata and sampling units, since their original ids are identifiers."""

import hashlib
from dataclasses import replace

import numpy as np
import pandas as pd

from synthwright.core.arrays import Floats
from synthwright.core.column import Column, ColumnType, Role
from synthwright.core.errors import StudyError, format_suggestion
from synthwright.core.grouping import concat_columns
from synthwright.core.seed import Seed
from synthwright.core.table import Table
from synthwright.gold.unit_hashes import hash_cells
from synthwright.schemas.structure import Survey

_MIN_SECRET_WEIGHTS = 20  # Fewer distinct weights, and their counts, can be read off a release.


def renumber_design(table: Table, survey: Survey) -> tuple[Table, list[str]]:
    """Renumber the design columns of `survey` randomly, and return the table and log messages."""
    weights = table.get_weights()
    if weights is None:
        if survey.model_copy(update={"replicates": ()}) != Survey():
            raise StudyError("survey: no column has `role: weight`. Give the weight that role.")
        return table, []
    _check_survey_columns(table, survey)
    names = [name for name in (survey.strata, survey.sampling_units) if name]
    if not names:
        return table, []
    secret = _derive_secret(table, weights)
    renumbered_tables = []
    for depth, name in enumerate(names, 1):
        group_ids = (
            table.frame.groupby(names[:depth], dropna=False, observed=True).ngroup().to_numpy()
        )
        group_count = int(group_ids.max()) + 1
        levels = pd.Index(np.arange(1, group_count + 1), dtype="str")
        values = pd.Categorical.from_codes(
            secret.create_rng(name).permutation(group_count)[group_ids], levels
        )
        label = "Stratum" if name == survey.strata else "Primary sampling unit"
        column = Column(
            name, ColumnType.CATEGORY, label=f"{label}, renumbered", stored_as_number=True
        )
        renumbered_tables.append(Table((column,), pd.DataFrame({name: values})))
    messages = [f"Gave {' and '.join(names)} new numbers."]
    return replace(concat_columns([table, *renumbered_tables]), units=table.units), messages


def _derive_secret(table: Table, weights: Floats) -> Seed:
    """A key from the confidential data, so that the same data always get the same numbers.

    It is the hash of `weights`, and also of all rows if the weights could be guessed.
    """
    digest = hashlib.sha256(np.sort(weights).tobytes())
    if len(np.unique(weights)) < _MIN_SECRET_WEIGHTS:
        digest.update(np.sort(hash_cells(table, table.names)).tobytes())
    return Seed(int.from_bytes(digest.digest()))


def _check_survey_columns(table: Table, survey: Survey) -> None:
    references = [("strata", survey.strata), ("sampling_units", survey.sampling_units)]
    references += [("totals", name) for name in survey.totals]
    errors = [
        f"survey.{key}: there is no column {name!r}.{format_suggestion(name, table.names)}"
        for key, name in references
        if name is not None and name not in table.names
    ]
    errors += [
        f"survey.totals: {name} is left out of the release, so it cannot be controlled."
        for name in survey.totals.keys() & table.get_names_with_role(Role.IDENTIFIER)
    ]
    if errors:
        raise StudyError("\n".join(errors))
