"""The model of groups of siblings, calibrated as wholes on their aggregates and their context."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from synthwright.core.arrays import Ints
from synthwright.core.grouping import GroupIndex, concat_columns
from synthwright.core.seed import Seed
from synthwright.core.table import Table
from synthwright.core.unit_counts import count_table_units
from synthwright.schemas.plan import Plan, Protection
from synthwright.synthesis.encoding.base import EncodedColumn
from synthwright.synthesis.encoding.tables import encode_column, encode_table
from synthwright.synthesis.protection import interpolate_settings
from synthwright.synthesis.relational.conditional_model import (
    MIN_CALIBRATION_ROWS,
    ConditionalModelFitter,
)
from synthwright.synthesis.relational.features import Feature, list_features
from synthwright.synthesis.relational.history import build_number_table
from synthwright.synthesis.relational.record_model import RecordModel, fit_record_model
from synthwright.synthesis.relational.sequence_model import SequenceSettings
from synthwright.synthesis.sequential.calibration import select_calibrated_rows

SIBLING_OFFSETS = {"first": 0, "previous": -1}  # Running means summarize the other siblings.
ALTERNATIVE_COUNT = 4
MIN_MEAN_GROUP_SIZE = 2
MAX_AGGREGATE_COUNT = 32  # With more, calibrating single rows is both faster and closer.
_SIZE_COLUMN = "group.size"


@dataclass(frozen=True, repr=False, eq=False)
class _GroupCalibration:
    """Of several alternatives for each group, selects those that best match `training`."""

    features: Sequence[Feature]
    constant_names: Sequence[str]
    training: Mapping[str, EncodedColumn]  # One row for each group; `constant_names` come first.
    groups_per_unit: float
    protection: Protection | float

    def sample(
        self,
        model: RecordModel,
        given: Table,
        groups: GroupIndex,
        seed: Seed,
        clamped: dict[str, int],
    ) -> tuple[Table, Ints]:
        """Return the result of `model.sample`, with the best alternative of each group."""
        group_count, pool_clamped = len(groups.sizes), dict[str, int]()
        pool_groups = GroupIndex(np.tile(groups.sizes, ALTERNATIVE_COUNT))
        given_rows = np.tile(np.arange(len(given)), ALTERNATIVE_COUNT)
        pool, pool_rows = model.sample(given.take(given_rows), pool_groups, seed, pool_clamped)
        for name, count in pool_clamped.items():
            clamped[name] = clamped.get(name, 0) + math.ceil(count / ALTERNATIVE_COUNT)
        group_ids = pool_groups.group_ids[pool_rows]
        kept_groups = GroupIndex(np.bincount(group_ids))
        summary = _summarize_groups(pool, kept_groups, self.features, self.constant_names)
        selected = select_calibrated_rows(
            list(self.training.values()),
            [encode_column(each.encoder, summary) for each in self.training.values()],
            group_count,
            interpolate_settings(self.protection),
            self.groups_per_unit,
            range(len(self.constant_names)),
        )
        rows = np.flatnonzero(selected[group_ids % group_count] == group_ids)
        rows = rows[np.argsort(given_rows[pool_rows[rows]])]
        return pool.take(rows), given_rows[pool_rows[rows]]


@dataclass(frozen=True, repr=False, eq=False)
class SiblingModel:
    record_model: RecordModel
    calibration: _GroupCalibration | None

    @property
    def target_names(self) -> Sequence[str]:
        return self.record_model.target_names

    def sample(
        self, given: Table, groups: GroupIndex, seed: Seed, clamped: dict[str, int]
    ) -> tuple[Table, Ints]:
        """Return rows of `given` with the sampled columns, and their indices in `given`."""
        if self.calibration is None or len(groups.sizes) < MIN_CALIBRATION_ROWS:
            return self.record_model.sample(given, groups, seed, clamped)
        return self.calibration.sample(self.record_model, given, groups, seed, clamped)


def fit_sibling_model(
    table: Table,
    groups: GroupIndex,
    target_names: Sequence[str],
    fitter: ConditionalModelFitter,
    time_column: str | None = None,
    constraints: Sequence[str] = (),
) -> SiblingModel:
    """Fit `target_names` given the other columns. `time_column` orders the rows of each group."""
    calibrated = table.select(n for n in table.names if n not in fitter.uncalibrated_names)
    calibration = None
    if not fitter.study.use_cases:  # Their estimating equations are matched in single rows.
        calibration = _fit_group_calibration(calibrated, groups, target_names, fitter.plan)
    if calibration is not None:
        fitter = replace(fitter, plan=fitter.plan.model_copy(update={"calibrate": False}))
    settings = SequenceSettings(offsets=SIBLING_OFFSETS)
    model = fit_record_model(
        table, groups, target_names, time_column, constraints, fitter, settings
    )
    return SiblingModel(model, calibration)


def _fit_group_calibration(
    table: Table, groups: GroupIndex, target_names: Sequence[str], plan: Plan
) -> _GroupCalibration | None:
    """Return the calibration of `target_names`; None where single rows should be calibrated.

    Calibrating to the real aggregates would cancel a posterior draw, so `plan.posterior` has none.
    """
    if (
        not plan.is_calibrated
        or plan.posterior
        or len(groups.sizes) < MIN_CALIBRATION_ROWS
        or groups.sizes.mean() < MIN_MEAN_GROUP_SIZE
    ):
        return None
    features = list_features(table, target_names)
    if not 0 < sum(len(_list_functions(each)) for each in features) <= MAX_AGGREGATE_COUNT:
        return None
    given = table.select(name for name in table.names if name not in target_names)
    constant_names = groups.find_constant_columns(given)
    summary = _summarize_groups(table, groups, features, constant_names)
    groups_per_unit = len(summary) / count_table_units(summary)
    return _GroupCalibration(
        features, constant_names, encode_table(summary), groups_per_unit, plan.protection
    )


def _list_functions(feature: Feature) -> tuple[str, ...]:
    return ("mean",) if feature.bounds is None else ("mean", "min", "max", "std")


def _summarize_groups(
    table: Table, groups: GroupIndex, features: Sequence[Feature], constant_names: Sequence[str]
) -> Table:
    aggregates = {_SIZE_COLUMN: groups.sizes.astype(np.float64)}
    for feature in features:
        grouped = pd.Series(feature.compute_values(table)).groupby(groups.group_ids)
        for function in _list_functions(feature):
            aggregates[f"group.{function}({feature.name})"] = grouped.agg(function).to_numpy()
    constants = table.select(constant_names).take(groups.starts)
    return concat_columns([constants, build_number_table(aggregates)])
