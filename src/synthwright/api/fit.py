"""`fit`, and the fitted synthesizer that it returns."""

from collections.abc import Mapping
from numbers import Integral
from pathlib import Path
from typing import Any

import pandas as pd

from synthwright.api.model import (
    DataLike,
    FittedModel,
    build_frames,
    create_seed,
    fit_model,
    to_source,
)
from synthwright.api.model_file import read_model_file, write_model_file
from synthwright.api.progress import ProgressRelay
from synthwright.api.settings import (
    StudyLike,
    Texts,
    UseCases,
    build_study,
    find_accountant_workspace,
    override_plan,
    resolve_method,
)
from synthwright.core.errors import StudyError
from synthwright.core.progress import Progress
from synthwright.core.seed import Seed
from synthwright.pipeline.conditional_synthesis import (
    draw_example,
    prepare_conditioning,
    sample_any_row_count,
    sample_conditionally,
)
from synthwright.schemas.study import Study
from synthwright.synthesis.sequential.likelihood import Surrogates
lazy from synthwright.api.display import render_synthesizer, summarize_settings


class Synthesizer:
    """A fitted synthesizer, from `fit` or `load`. It is as confidential as the data.

    Its attribute `study` has the settings that it was fitted with.
    """

    def __init__(
        self, study: Study, model: FittedModel, surrogates: Surrogates, relay: ProgressRelay
    ) -> None:
        self.study, self._model, self._surrogates, self._relay = study, model, surrogates, relay

    def __repr__(self) -> str:
        settings = (f"{key}={value!r}" for key, value in summarize_settings(self.study).items())
        return f"<Synthesizer({', '.join(settings)}), confidential>"

    def _repr_html_(self) -> str:
        # A draw has the methods and the warnings, for every kind of synthesizer.
        example = draw_example(self._model.pipeline, Seed())
        return render_synthesizer(self.study, self._model, example.provenance)

    def sample(
        self,
        rows: int | None = None,
        *,
        given: Mapping[Any, Any] | pd.Series | pd.DataFrame | None = None,
        seed: int | None = None,
        progress: Progress | bool = True,
    ) -> pd.DataFrame:
        """Draw `rows` synthetic rows; by default, as many as the data have.

        `given` maps columns to the values that every row has, or is a data frame of partial rows,
        whose order and index are kept. The other columns are drawn conditionally on those values.
        Each call draws new rows, unless it repeats a `seed`.
        """
        model, row_count = self._model, _check_row_count(rows, self.study)
        secret = create_seed(seed)
        with self._relay.connect(progress):
            self._relay("Drawing rows", 0, 1)
            if given is None:
                candidate = sample_any_row_count(model.pipeline, row_count, secret, self._relay)
            else:
                candidate = sample_conditionally(
                    model.pipeline,
                    self._surrogates,
                    given,
                    row_count,
                    secret,
                    self._relay,
                )
        (frame,) = build_frames(candidate, model.preparation, model.template)
        return frame.set_axis(given.index) if isinstance(given, pd.DataFrame) else frame

    def save(self, path: Path | str) -> None:
        """Write the synthesizer to `path`, for `load`. The file is as confidential as the data."""
        write_model_file(Path(path).expanduser(), self)


def load(path: Path | str) -> Synthesizer:
    """Read the synthesizer that `Synthesizer.save` wrote to `path`. No code in the file is run."""
    return read_model_file(Path(path).expanduser(), Synthesizer)


def fit(
    data: DataLike,
    study: StudyLike = None,
    *,
    method: Any = None,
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
) -> Synthesizer:
    """Fit a synthesizer to all rows of `data`, a data frame or a path.

    Args:
        data: The confidential data; None reads the study's `input`.
        study: A study file, or a mapping with the same keys. The keywords below amend it.
        method: A method's name or a scikit-learn estimator, for every column.
        seed: Makes the fit reproducible. By default it is fresh and secret.
        protection: `light`, `standard`, `strong`, or a number from 0 to 1.
        rules: Conditions that hold in every row, such as `"age >= 16"`.
        keys: The columns that an intruder might know.
        sensitive: The columns that an intruder might want.
        weight: The survey weight's column.
        unit: The column or columns that identify the person, where one has several rows.
        use_cases: The analyses that the data must support, as in a study.
        estimators: Estimator objects, by the method name that the study gives them.
        progress: False hides the progress bar. A callback replaces it.
        workspace: Where `differential_privacy` is charged; by default, a study file's workspace.
    """
    workspace = find_accountant_workspace(study, workspace)
    method, estimators = resolve_method(method, estimators)
    study = build_study(study, rules, keys, sensitive, weight, unit, use_cases)
    study = override_plan(study, method=method, protection=protection)
    relay, secret = ProgressRelay(), create_seed(seed)
    with relay.connect(progress):
        model = fit_model(
            to_source(data), _limit_to_one_implicate(study), secret, relay, estimators, workspace
        )
        surrogates = prepare_conditioning(model.pipeline, secret, relay)
    if tables := model.pipeline.study.tables:  # They may have been inferred from `data`.
        study = study.model_copy(update={"tables": tables})
    return Synthesizer(study, model, surrogates, relay)


def _limit_to_one_implicate(study: Study) -> Study:
    """`sample` draws one frame, to which a rule for several implicates does not apply."""
    rule = study.synthesis.combining_rule
    update = {"implicates": 1, "combining_rule": rule if rule and rule.min_implicates < 2 else None}
    return study.model_copy(update={"synthesis": study.synthesis.model_copy(update=update)})


def _check_row_count(rows: int | None, study: Study) -> int | None:
    if rows is None:
        return None
    if isinstance(rows, bool) or not isinstance(rows, Integral) or rows < 1:
        raise StudyError("`rows` takes a whole number from 1 up.")
    if study.synthesis.is_partial:
        raise StudyError("A partial synthesis has the data's own rows. Leave out `rows`.")
    return override_plan(study, rows=int(rows)).synthesis.rows  # The schema has the upper limit.
