"""Random effects, by which rows resemble others that are not their siblings.

The tests of one patient resemble each other across visits, and so do the visits to one doctor.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from synthwright.core.clusters import MIN_CLUSTERS
from synthwright.core.column import ColumnType
from synthwright.core.dataset import Dataset, ForeignKey
from synthwright.core.grouping import concat_columns, take_with_prefix
from synthwright.core.related_columns import KeyPath, follow_key_path
from synthwright.core.table import Table
from synthwright.synthesis.linked.drafts import find_sibling_groups
from synthwright.synthesis.relational.features import (
    Feature,
    compute_feature_matrix,
    list_features,
    select_strongest,
)
from synthwright.synthesis.relational.mixed_model import MIN_CLUSTERS_PER_COVARIATE
from synthwright.synthesis.relational.random_effects import (
    EffectDesign,
    EffectLevel,
    EffectModel,
    Partition,
    fit_effect_model,
)
from synthwright.synthesis.sequential.ordering import MAX_ROWS

MAX_COVARIATES = 16


@dataclass(frozen=True, repr=False, eq=False)
class AncestorEffects:
    """The effects of the rows at the end of `path`, beyond those of `covariates`."""

    path: KeyPath
    covariates: Sequence[Feature]
    model: EffectModel

    def sample(self, draft: Dataset, given: Table, rng: np.random.Generator) -> Table:
        """Return each row's effects. `given` has the columns of `covariates`."""
        design = _build_design(draft, self.path, given, self.covariates)
        return _add_prefix(self.model.sample(design, rng, is_matched=False), self.path)


def fit_ancestor_effects(
    training: Dataset,
    name: str,
    table: Table,
    target_names: Sequence[str],
    rng: np.random.Generator,
) -> tuple[list[AncestorEffects], Table]:
    """Return the significant effects on `target_names`, and `table` with their plausible values.

    `table` has the rows of the table `name`, and its other columns are covariates.
    """
    effects, parts = [], [table]
    # A date follows its anchor, and needs no effect.
    names = [n for n in target_names if table.get_column(n).kind is not ColumnType.DATE]
    for path in _list_effect_paths(training, name) if names else ():
        probe = _build_design(training, path, table, ()).levels[0]
        spell_counts = np.bincount(probe.clusters.codes[probe.spells.first_rows])
        if np.count_nonzero(spell_counts > 1) < MIN_CLUSTERS:
            continue
        features = list_features(table, names)
        limit = min(len(spell_counts) // MIN_CLUSTERS_PER_COVARIATE, MAX_COVARIATES)
        covariates = _select_covariates(table, target_names, features, limit)
        design = _build_design(training, path, table, covariates)
        model, values = fit_effect_model(design, features, rng)
        if model.features:
            effects.append(AncestorEffects(path, covariates, model))
            parts.append(_add_prefix(values, path))
    return effects, concat_columns(parts)


def _select_covariates(
    table: Table, target_names: Sequence[str], features: Sequence[Feature], limit: int
) -> list[Feature]:
    """Return the `limit` features of the other columns that correlate most with `features`."""
    sample = table.take(slice(None, None, 1 + len(table) // MAX_ROWS))
    candidates = list_features(sample, (n for n in table.names if n not in target_names))
    frame = pd.DataFrame(compute_feature_matrix([*features, *candidates], sample))
    correlations = frame.corr().fillna(0).abs().to_numpy()[: len(features), len(features) :]
    scores = correlations.max(axis=0, initial=0)
    return [candidates[index] for index in select_strongest(candidates, scores, limit)]


def _list_effect_paths(training: Dataset, name: str) -> list[KeyPath]:
    """Return the path to the owner's owner, and to each unrelated private parent.

    Below the unit table, the first is replaced by the path to that table.
    """
    schema, owners = training.schema, list[ForeignKey]()
    while key := schema.get_owner_key(owners[-1].parent if owners else name):
        owners.append(key)
    owner_names = [key.parent for key in owners]
    depth = max(2, len(set(owner_names) & set(schema.partitioned_names)))
    other_paths: list[KeyPath] = [
        (key,)
        for key in schema[name].foreign_keys
        if not (key.is_optional or schema[key.parent].is_public or key.parent in owner_names)
    ]
    return [tuple(owners[:depth]), *other_paths] if len(owners) > 1 else other_paths


def _build_design(
    dataset: Dataset, path: KeyPath, table: Table, covariates: Sequence[Feature]
) -> EffectDesign:
    clusters = Partition.from_keys(follow_key_path(dataset, path))
    spells = Partition.from_keys(
        clusters.codes, find_sibling_groups(dataset, path[0].table).group_ids
    )
    cells = Partition(np.zeros(len(table), np.int64))
    return EffectDesign(table, cells, cells, [EffectLevel(clusters, spells, covariates)])


def _add_prefix(effects: Table, path: KeyPath) -> Table:
    return take_with_prefix(effects, path[-1].name, np.arange(len(effects)))
