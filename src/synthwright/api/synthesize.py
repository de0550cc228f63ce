"""Steps 1 and 2 on all rows: no holdout, no gate and no Prefect."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from synthwright.api.model import DataLike, build_frames, create_seed, fit_model, to_source
from synthwright.api.progress import open_progress
from synthwright.api.settings import (
    StudyLike,
    Texts,
    UseCases,
    build_study,
    find_accountant_workspace,
    resolve_method,
)
from synthwright.api.settings import override_plan as override_plan
from synthwright.api.settings import to_study as to_study
from synthwright.core.candidate import Candidate
from synthwright.core.gold import PreprocessingReport
from synthwright.core.progress import Progress, ignore_progress
from synthwright.core.seed import Seed
from synthwright.pipeline.dummy import draw_dummy_candidate, has_no_input
from synthwright.pipeline.synthesis import sample_candidate
from synthwright.schemas.study import Study


def synthesize(
    data: DataLike,
    study: StudyLike = None,
    *,
    method: Any = None,
    rows: int | None = None,
    implicates: int | None = None,
    seed: int | None = None,
    protection: str | float | None = None,
    rules: Texts = None,
    keys: Texts = None,
    sensitive: Texts = None,
    weight: str | None = None,
    unit: Texts = None,
    use_cases: UseCases = None,
    estimators: Mapping[str, Any] | None = None,
    progress: Progress | bool = True,
    workspace: Path | str | None = None,
) -> list[Any]:
    """Draw synthetic versions of `data`. They are not evaluated, so they are not fit for release.

    It is `fit` followed by a draw of `implicates` frames of `rows` rows, and `fit` describes the
    other parameters. By default there is one implicate. `seed` makes the draw reproducible.
    Each frame's `attrs` contain what `combine` needs, and warnings about columns that were excluded
    or could not be protected. For related tables, `data` and each implicate are dicts of frames.
    """
    workspace = find_accountant_workspace(study, workspace)
    method, estimators = resolve_method(method, estimators)
    study = build_study(study, rules, keys, sensitive, weight, unit, use_cases)
    study = override_plan(
        study, method=method, protection=protection, rows=rows, implicates=implicates
    )
    with open_progress(progress) as callback:
        candidate, preparation = draw_candidate(
            to_source(data), study, create_seed(seed), callback, estimators, workspace
        )
    template = data if isinstance(data, pd.DataFrame | Mapping) else None
    return build_frames(candidate, preparation, template)


def draw_candidate(
    data: Any,
    study: Study,
    seed: Seed,
    progress: Progress = ignore_progress,
    estimators: Mapping[str, Any] | None = None,
    workspace: Path | None = None,
    output_names: Sequence[str] = (),
) -> tuple[Candidate[Any], PreprocessingReport]:
    """Preprocess `data`, or else the input of `study`, and synthesize all its rows with `seed`."""
    if data is None and has_no_input(study):
        return draw_dummy_candidate(study, seed), PreprocessingReport("", "", 0, 0)
    model = fit_model(data, study, seed, progress, estimators, workspace, output_names)
    progress("Drawing implicates", 0, study.synthesis.implicates)
    return sample_candidate(model.pipeline, seed), model.preparation
