"""From data to a fitted model, and from its candidates to data frames.

`fit`, `synthesize` and the `synthesize` command all take this path.
"""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from synthwright.api.related import convert_to_frames
from synthwright.core.candidate import Candidate, Provenance
from synthwright.core.dataset import Dataset
from synthwright.core.errors import StudyError
from synthwright.core.gold import PreprocessingReport
from synthwright.core.progress import Progress, ignore_progress
from synthwright.core.seed import Seed
from synthwright.gold.related import GoldDataset, build_gold
from synthwright.io.dataframe import to_frame
from synthwright.io.table_builder import normalize_name
from synthwright.io.writing import check_planned_outputs
from synthwright.pipeline.private_synthesis import fit_private_study
from synthwright.pipeline.synthesis import FittedPipeline, fit_pipeline
from synthwright.schemas.study import Study
from synthwright.synthesis.base import SynthesisOptions
lazy from synthwright.scaffold.related_study import add_inferred_tables

type DataLike = pd.DataFrame | Path | str | Mapping[str, pd.DataFrame | Path | str] | None


@dataclass(frozen=True, repr=False, eq=False)
class FittedModel:
    """Confidential: it holds the training rows."""

    pipeline: FittedPipeline
    preparation: PreprocessingReport
    # The input's released columns, whose dtypes the output takes. By name for related tables.
    template: Any


def to_source(data: DataLike) -> Any:
    """Return `data`, with each string converted to a path."""
    if isinstance(data, Mapping):
        return {name: to_source(source) for name, source in data.items()}
    if not isinstance(data, pd.DataFrame | PathLike | str | None):
        raise StudyError(f"Data are a pandas data frame or a path, not a {type(data).__name__}.")
    return Path(data) if isinstance(data, PathLike | str) else data


def create_seed(seed: int | None) -> Seed:
    """Return the `Seed` for the integer `seed`, or a fresh secret one for None."""
    if seed is not None and not isinstance(seed, Integral):
        raise StudyError(f"`seed` takes an integer, not a {type(seed).__name__}.")
    return Seed(None if seed is None else int(seed))


def fit_model(
    data: Any,
    study: Study,
    seed: Seed,
    progress: Progress = ignore_progress,
    estimators: Mapping[str, Any] | None = None,
    workspace: Path | None = None,
    output_names: Sequence[str] = (),
) -> FittedModel:
    """Preprocess `data`, or else the input of `study`, and fit the study's plan to all its rows.

    A study with `differential_privacy` is charged to its accountant in `workspace`. A table that
    is too large for the files `output_names` is refused before the fit.
    """
    progress("Reading", 0, 1)
    if study.differential_privacy:
        # No template: the dtypes of `data` depend on its rows.
        return FittedModel(*fit_private_study(study, data, seed, workspace, progress), None)
    if isinstance(data, Mapping) and not study.tables:
        study = add_inferred_tables(study, data)
    gold = build_gold(study, data)
    check_planned_outputs(output_names, gold.table, study)
    options = SynthesisOptions(study, study.synthesis, estimators, progress=progress)
    pipeline = fit_pipeline(gold.table, options, seed, design=gold.design)
    template: Any = None
    if isinstance(gold, GoldDataset):
        tables, schema = gold.table.tables, gold.table.schema
        template = {
            name: _select_columns(frame, (*tables[name].names, *schema[name].key_columns))
            for name, frame in (data.items() if isinstance(data, Mapping) else ())
            if isinstance(frame, pd.DataFrame)
        }
    elif isinstance(data, pd.DataFrame):
        names = (*gold.table.names, *gold.design.column_order, *study.unit_columns)
        template = _select_columns(data, names)
    return FittedModel(pipeline, gold.preparation, template)


def _select_columns(frame: pd.DataFrame, names: tuple[str, ...]) -> pd.DataFrame:
    selected = {name.casefold() for name in names}
    is_selected = [normalize_name(name).casefold() in selected for name in frame]
    return frame.loc[:, is_selected].reset_index(drop=True)  # The index may hold identifiers.


def list_notices(preparation: PreprocessingReport, provenance: Provenance) -> list[str]:
    """Return the warnings about the input, and then those about the synthesis."""
    # The report on the input has exact counts, which must not travel with private frames.
    return [*(() if provenance.guarantee else preparation.notices), *provenance.notices]


def build_frames(
    candidate: Candidate[Any], preparation: PreprocessingReport, template: Any
) -> list[Any]:
    """Convert each implicate to a frame like `template`, with its provenance in `attrs`.

    An implicate of related tables becomes a dict of frames, by table name.
    """
    provenance = candidate.provenance
    template = None if provenance.guarantee else template  # Its dtypes depend on the real rows.
    frames: list[Any] = []
    for implicate in candidate.implicates:
        attrs = {
            "combining_rule": provenance.rule and provenance.rule.value,
            "variance_inflation": provenance.variance_inflation,
            "training_rows": provenance.training_rows,
            "rows": len(implicate),
            "methods": dict(provenance.methods),
            "clamped": dict(provenance.clamped),
            "notices": list_notices(preparation, provenance),
        }
        if provenance.design:
            attrs["design"] = asdict(provenance.design)
        if provenance.guarantee:
            attrs["differential_privacy"] = asdict(provenance.guarantee)
        if isinstance(implicate, Dataset):
            frames.append(convert_to_frames(implicate, template or {}, attrs))
        else:
            frames.append(to_frame(implicate, template))
            frames[-1].attrs = attrs
    return frames
