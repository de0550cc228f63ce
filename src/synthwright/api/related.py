"""Related tables in the Python API: a dict of data frames, or a directory, for each dataset."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from synthwright.core.candidate import Candidate, Provenance
from synthwright.core.dataset import Dataset
from synthwright.core.errors import DataError
from synthwright.core.gold import GoldStandard, PreprocessingReport
from synthwright.evaluation.study_validation import check_study
from synthwright.gold.key_matching import attach_keys
from synthwright.gold.preparation import InputData
from synthwright.gold.related import RelatedData, build_gold_dataset, resolve_related_data
from synthwright.gold.related_external import (
    convert_numeric_keys,
    read_dataset_holdout,
    read_external_dataset,
)
from synthwright.io.dataframe import to_frame
from synthwright.io.table_files import find_implicate_files
from synthwright.schemas.study import Study

type RelatedSource = InputData | RelatedData


def convert_to_frames(
    dataset: Dataset, templates: Mapping[str, object], attrs: Mapping[str, Any]
) -> dict[str, pd.DataFrame]:
    """Each table of `dataset` with its keys, as a frame like its template and with `attrs`."""
    frames = {
        name: to_frame(table, template if isinstance(template, pd.DataFrame) else None)
        for name, table in attach_keys(dataset).items()
        for template in [templates.get(name)]
    }
    for name, frame in frames.items():
        frame.attrs = {**attrs, "table": name}
    return frames


def read_related_evaluation(
    confidential: RelatedSource,
    synthetic: Sequence[RelatedSource],
    holdout: RelatedSource | None,
    study: Study,
) -> tuple[GoldStandard[Dataset], Candidate[Dataset], PreprocessingReport]:
    """Read the arguments of `evaluate` for a `study` of related tables."""
    gold = build_gold_dataset(
        study, resolve_related_data(study, confidential), allows_content_loss=True
    )
    training = gold.table
    check_study(training, study)
    empty = training.take(np.arange(0))
    holdout_rows = (
        empty
        if holdout is None
        else read_dataset_holdout(resolve_related_data(study, holdout), gold, study)
    )
    results = [
        read_external_dataset(data, gold, study)
        for source in synthetic
        for data in (
            find_implicate_files(source, study)
            if isinstance(source, Path) and source.is_dir()
            else [resolve_related_data(study, source)]
        )
    ]
    implicates = tuple(implicate for implicate, _ in results)
    candidate = replace(
        _build_candidate(training, implicates, study),
        extra_columns_by_table={
            name: tuple(extra_columns[name] for _, extra_columns in results)
            for name in results[0][1]
        },
    )
    excluded = {
        name: convert_numeric_keys(table, training.schema[name].key_columns)
        for name, table in gold.excluded.items()
    }
    split = GoldStandard(training, holdout_rows, empty, excluded_by_table=excluded)
    return split, candidate, gold.preparation


def _build_candidate(
    training: Dataset, implicates: tuple[Dataset, ...], study: Study
) -> Candidate[Dataset]:
    if study.synthesis.is_partial:
        raise DataError(
            "A partial synthesis of related tables cannot be evaluated from files, whose new keys "
            "do not say which real row each one stands for. `synthwright run` measures it."
        )
    return Candidate(implicates, Provenance({}, None, len(training)))
