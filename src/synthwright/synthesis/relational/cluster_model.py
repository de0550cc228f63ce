"""The model of rows, households or panels within nested clusters.

1. The skeleton: each unit's number of records, their times, their moves and the clusters' keys.
2. For each level, outermost first: new clusters of those records, and then their attributes.
3. The clusters' random effects, and the rows' other columns given all of these.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from synthwright.core.arrays import Floats, Ints
from synthwright.core.grouping import (
    GroupIndex,
    build_integer_table,
    concat_columns,
    replace_numbers,
)
from synthwright.core.seed import Seed
from synthwright.core.table import Table
from synthwright.gold.clusters import CLUSTER_ID_LABEL
from synthwright.synthesis.relational.cluster_composition import (
    CompositionModel,
    fit_composition_model,
)
from synthwright.synthesis.relational.cluster_layout import (
    ClusterLevel,
    build_levels,
    complete_clusters,
    find_moves,
    hash_values,
)
from synthwright.synthesis.relational.cluster_sizes import SIZE_PREFIX, SizeModel, fit_size_model
from synthwright.synthesis.relational.conditional_model import ConditionalModelFitter
from synthwright.synthesis.relational.first_record_model import (
    FirstRecordModel,
    fit_first_record_model,
)
from synthwright.synthesis.relational.group_model import GroupModel, fit_group_model
from synthwright.synthesis.relational.history import build_number_table
from synthwright.synthesis.relational.mixed_model import MixedModel, fit_mixed_model
from synthwright.synthesis.relational.random_effects import (
    Partition,
)
from synthwright.synthesis.relational.sequence_model import SequenceSettings, find_size_column
from synthwright.synthesis.relational.time_model import END_COLUMN, add_end_time

MOVE_COLUMN = "cluster.moves"  # How many levels changed since the unit's previous record.
MEAN_LENGTH_COLUMN = "cluster.mean_length"
SIZE_CLASS_COUNT = 4


@dataclass(frozen=True, repr=False, eq=False)
class _LevelModel:
    level: ClusterLevel
    size_model: SizeModel
    size_edges: Floats  # Between the size classes.
    attribute_model: MixedModel
    composition_model: CompositionModel | None  # Of the outer clusters, by this level's keys.


@dataclass(frozen=True, repr=False, eq=False)
class ClusterModel:
    skeleton_model: GroupModel | FirstRecordModel
    skeleton_names: Sequence[str]
    level_models: Sequence[_LevelModel]
    row_model: MixedModel
    time_name: str | None
    size_column: str | None  # The column that counts a unit's records, if the data have one.

    @property
    def warnings(self) -> list[str]:
        """The notices about attributes, whose rare values are counted in clusters."""
        return [
            f"Counted in clusters of {each.level.id_column}: {warning}"
            for each in self.level_models
            for sampler in each.attribute_model.record_model.first_model.samplers
            if (warning := sampler.target.encoder.warning)
        ]

    def sample(self, unit_count: int, seed: Seed, clamped: dict[str, int]) -> Table:
        """Sample `unit_count` units in new clusters, which are numbered from 1 in random order."""
        skeleton = self.skeleton_model.sample(unit_count, seed.derive_child("skeleton"), clamped)
        groups = _find_groups(skeleton, isinstance(self.skeleton_model, GroupModel))
        given, lengths = (
            skeleton.select(self.skeleton_names),
            _measure_lengths(skeleton, groups, self.time_name),
        )
        partitions: list[Partition] = []
        for depth, model in enumerate(self.level_models):
            level, level_seed = model.level, seed.derive_child("level", depth)
            keys = hash_values(given, level.keys)
            cells = _build_cells(partitions, keys)
            is_start = (groups.positions == 0) | find_moves(cells.codes, groups)
            if MOVE_COLUMN in skeleton.names:
                is_start |= skeleton.get_numbers(MOVE_COLUMN) >= len(self.level_models) - depth
            spells, spell_cells = np.cumsum(is_start) - 1, Partition(cells.codes[is_start])
            rng = level_seed.create_rng("sizes")
            spell_clusters = model.size_model.assign_spells(
                spell_cells, keys[is_start], lengths[is_start], rng
            )
            for inner in self.level_models[depth + 1 : depth + 2]:
                if inner.composition_model is not None:
                    spell_clusters = inner.composition_model.exchange_spells(
                        spell_clusters,
                        spell_cells,
                        spells,
                        hash_values(given, inner.level.keys),
                        rng,
                    )
            clusters = Partition(spell_clusters[spells])
            sizes = np.bincount(spell_clusters).astype(np.float64)
            context, outer = _build_cluster_rows(
                given, partitions, clusters, sizes, lengths, self.level_models[:depth], level
            )
            attributes, _ = model.attribute_model.sample(
                context, _find_groups(context, False), outer, level_seed, clamped
            )
            given = concat_columns(
                [
                    given,
                    attributes.select(level.attributes).take(clusters.codes),
                    _build_size_classes(level, sizes[clusters.codes], model.size_edges),
                ]
            )
            partitions.append(clusters)
        table, row_indices = self.row_model.sample(given, groups, partitions, seed, clamped)
        return self._add_ids(table, [each.codes[row_indices] for each in partitions])

    def _add_ids(self, table: Table, cluster_codes: Sequence[Ints]) -> Table:
        ids = {}
        for model, codes in zip(self.level_models, cluster_codes, strict=True):
            level = model.level
            has_id = np.ones(len(table), np.bool_)
            if level.blank_column in table.names:
                has_id = table.get_numbers(level.blank_column) == 0
            ids[level.id_column] = np.full(len(table), np.nan)
            ids[level.id_column][has_id] = np.unique(codes[has_id], return_inverse=True)[1] + 1
        table = concat_columns([table, build_integer_table(ids, CLUSTER_ID_LABEL)])
        if table.units is None:
            return table.take(np.lexsort(list(ids.values())[::-1]))
        if self.size_column is None:
            return table
        groups = GroupIndex.from_table(table)
        return replace_numbers(table, self.size_column, groups.sizes[groups.group_ids] * 1.0)


def fit_cluster_model(
    table: Table,
    cluster_sizes: Mapping[str, Floats],
    settings: SequenceSettings | None,
    fitter: ConditionalModelFitter,
) -> ClusterModel:
    """Fit the model on `table`, whose units are households or a panel's if there are `settings`.

    `cluster_sizes` has, by id column, the number of members of each row's cluster.
    """
    study = fitter.study
    groups = _find_groups(table, settings is not None)
    time_name = settings.time_column if settings else None
    partitions = complete_clusters(table, groups, study)
    names = [name for name in table.names if name not in study.cluster_columns]
    size_column = find_size_column(table, groups, names) if settings else None
    reserved = {
        size_column,
        *((settings.relationship, *settings.pointer_columns) if settings else ()),
    }
    candidates = [name for name in names if name not in reserved]
    levels = build_levels(table, groups, partitions, candidates, study, fitter.plan)
    move_counts = np.sum([find_moves(each.codes, groups) for each in partitions], axis=0)
    hidden = {
        level.blank_column: table.frame[level.id_column].isna().to_numpy() for level in levels
    }
    table = concat_columns([table, build_integer_table({MOVE_COLUMN: move_counts, **hidden})])
    table = table if time_name is None else add_end_time(table, groups, time_name)
    listed = {time_name, END_COLUMN, size_column, *(name for each in levels for name in each.keys)}
    listed |= {MOVE_COLUMN} if np.any(move_counts) else set()
    skeleton = given = table.select(name for name in table.names if name in listed)
    skeleton_fitter = replace(fitter, seed=fitter.seed.derive_child("skeleton"))
    skeleton_model = (
        fit_first_record_model(skeleton, skeleton_fitter)
        if settings is None
        else fit_group_model(
            skeleton, replace(settings, relationship=None, pointer_columns=()), skeleton_fitter
        )
    )
    lengths, level_models = _measure_lengths(table, groups, time_name), list[_LevelModel]()
    for depth, (level, clusters) in enumerate(zip(levels, partitions, strict=True)):
        keys, sizes = hash_values(table, level.keys), cluster_sizes[level.id_column]
        sizes = sizes[clusters.first_rows]
        is_start = (groups.positions == 0) | find_moves(clusters.codes, groups)
        size_model = fit_size_model(
            Partition(clusters.codes[is_start]),
            Partition(_build_cells(partitions[:depth], keys).codes[is_start]),
            keys[is_start],
            lengths[is_start],
            sizes,
        )
        context, outer = _build_cluster_rows(
            given, partitions[:depth], clusters, sizes, lengths, level_models, level
        )
        attributes = table.select(level.attributes)
        attribute_model = fit_mixed_model(
            context,
            attributes.take(clusters.first_rows),
            _find_groups(context, False),
            outer,
            levels[: depth + 1],
            None,
            replace(fitter, seed=fitter.seed.derive_child("level", depth)),
        )
        fractions = np.arange(1, SIZE_CLASS_COUNT) / SIZE_CLASS_COUNT
        size_edges = np.quantile(sizes[clusters.codes], fractions)
        composition_model = (
            fit_composition_model(outer[-1].codes, keys[clusters.first_rows], sizes)
            if outer
            else None
        )
        level_models.append(
            _LevelModel(level, size_model, size_edges, attribute_model, composition_model)
        )
        size_classes = _build_size_classes(level, sizes[clusters.codes], size_edges)
        given = concat_columns([given, attributes, size_classes])
    targets = table.select(name for name in names if name not in given.names)
    row_model = fit_mixed_model(given, targets, groups, partitions, levels, settings, fitter)
    return ClusterModel(
        skeleton_model, skeleton.names, level_models, row_model, time_name, size_column
    )


def _find_groups(table: Table, is_grouped: bool) -> GroupIndex:
    return GroupIndex.from_table(table) if is_grouped else GroupIndex(np.ones(len(table), np.int64))


def _build_cells(outer_partitions: Sequence[Partition], keys: Ints) -> Partition:
    return Partition.from_keys(keys, *(each.codes for each in outer_partitions[-1:]))


def _measure_lengths(table: Table, groups: GroupIndex, time_name: str | None) -> Floats:
    """Return the length of each row's unit: the time that it spans, or else its record count."""
    lengths = np.log(groups.sizes)
    if time_name is not None:
        times = table.get_numbers(time_name)
        lengths = times[groups.starts + groups.sizes - 1] - times[groups.starts]
    return np.asarray(lengths[groups.group_ids])


def _build_cluster_rows(
    given: Table,
    outer_partitions: Sequence[Partition],
    clusters: Partition,
    sizes: Floats,
    lengths: Floats,
    outer_models: Sequence[_LevelModel],
    level: ClusterLevel,
) -> tuple[Table, list[Partition]]:
    """Return one row of predictors for each of `clusters`, and the outer clusters of those rows."""
    names = list(level.keys)
    for outer in (model.level for model in outer_models):
        names += [*outer.keys, *outer.attributes, outer.size_class_column]
    summaries = {
        f"{SIZE_PREFIX}.{level.id_column}": sizes,
        MEAN_LENGTH_COLUMN: clusters.compute_means(lengths[:, None])[:, 0],
    }
    rows = clusters.first_rows
    return (
        concat_columns([given.select(names).take(rows), build_number_table(summaries)]),
        [Partition(each.codes[rows]) for each in outer_partitions],
    )


def _build_size_classes(level: ClusterLevel, sizes: Floats, edges: Floats) -> Table:
    """The rows get only a class of their cluster's size, since the size would identify it."""
    classes = np.searchsorted(edges, sizes)
    return build_integer_table({level.size_class_column: classes})
