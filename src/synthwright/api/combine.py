"""Estimates and standard errors from several implicates."""

import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from synthwright.core.candidate import CombiningRule
from synthwright.core.errors import DataError, StudyError
from synthwright.inference.analyses import Statistic, SurveyColumns, run_statistic
from synthwright.inference.combining_rules import Target, combine_estimates
from synthwright.inference.formulas import fit_formula
from synthwright.inference.glm import Family
lazy from synthwright.io.implicates import read_implicate
lazy from synthwright.release.metadata import parse_codebook

type Implicate = pd.DataFrame | Mapping[str, pd.DataFrame]
type TableSelector = str | Callable[[Mapping[str, pd.DataFrame]], pd.DataFrame]


def combine(
    implicates: Sequence[Implicate] | Implicate | Path | str,
    analysis: str | Statistic,
    *,
    family: Family = "gaussian",
    weights: str | None = None,
    strata: str | None = None,
    clusters: str | Sequence[str] | None = None,
    rule: str | None = None,
    training_rows: int | None = None,
    variance_inflation: float | None = None,
    level: float = 0.95,
    target: Target = "population",
    times: Sequence[float] | None = None,
    table: TableSelector | None = None,
) -> pd.DataFrame:
    """Run `analysis` on each implicate, and pool the results by a combining rule.

    Returns one row for each term, with its estimate, se, df, low and high.

    `implicates` are frames from `synthesize`, or a release directory; both declare which rule
    applies, and the `variance_inflation` factor that multiplies its variance. For other frames,
    pass `rule`, `training_rows` and any such factor. `analysis` is a formula of the GLM `family`,
    or a function of one frame that returns a statsmodels result, estimates and their variances, or
    estimates alone. A formula with a term such as `(1 | school)` is a mixed model. One with the
    outcome `Surv(time, event)` is a Cox model or, with `times`, Kaplan-Meier curves.

    `weights`, `strata` and `clusters` name the survey design columns; the last two default to the
    design that the files declare. `level` is the confidence level, and `target` is "population" or
    "sample". Of related tables, `table` is the name of the one to analyse, or a function that joins
    an implicate's frames, which it gets by name, into one.
    """
    if not 0 < level < 1 or target not in ("population", "sample"):
        raise StudyError("`level` lies between 0 and 1, and `target` is population or sample.")
    metadata: Mapping[Any, Any]
    if isinstance(implicates, Path | str):
        parts, metadata = _read_release(Path(implicates))
    else:
        parts = [implicates] if isinstance(implicates, pd.DataFrame | Mapping) else list(implicates)
        metadata = _get_attributes(parts[0]) if parts else {}
    frames = [_select_frame(part, table) for part in parts]
    combining_rule = _resolve_combining_rule(rule, metadata, len(frames))
    # The row count in the metadata stays correct when the analyst has filtered the rows.
    row_count = metadata.get("rows") or round(np.mean([len(frame) for frame in frames]))
    if training_rows is None:
        training_rows = (
            row_count if combining_rule is CombiningRule.PARTIAL else metadata.get("training_rows")
        )
    if not training_rows or training_rows < 0:
        raise StudyError("Give `training_rows`: how many real rows the models learned from.")
    variance_inflation = _resolve_variance_inflation(variance_inflation, metadata)
    design = metadata.get("design") or {}
    cluster_names = (clusters,) if isinstance(clusters, str) else clusters
    survey = SurveyColumns(
        weights, strata or design.get("strata"), tuple(cluster_names or design.get("clusters", ()))
    )
    if isinstance(analysis, str):
        fits = fit_formula(frames, analysis, family, survey, times)
    elif weights or times is not None:
        raise StudyError("A function applies `weights` and `times` itself. Or use a formula.")
    else:
        fits = run_statistic(frames, analysis, survey, design.get("ids", ()))
    terms = fits[0].estimates.index
    if any(set(fit.estimates.index) != set(terms) for fit in fits):
        raise DataError(
            "The statistic has different terms in different implicates. Merge rare categories."
        )
    combined = combine_estimates(
        np.array([fit.estimates[terms] for fit in fits]),
        np.array([fit.variances[terms] for fit in fits]),
        combining_rule,
        row_count=row_count, training_row_count=training_rows,
        variance_inflation=variance_inflation, level=level, target=target,
        design_df=min(design.get("max_df", np.inf), *(fit.df for fit in fits)),
    )  # fmt: skip
    result = pd.DataFrame(combined._asdict(), index=terms)
    result.attrs["combining_rule"] = combining_rule.value
    result.attrs["variance_inflation"] = variance_inflation if target == "population" else 1.0
    return result


def _get_attributes(implicate: Implicate) -> Mapping[Any, Any]:
    frames = [implicate] if isinstance(implicate, pd.DataFrame) else implicate.values()
    return next((frame.attrs for frame in frames), {})


def _select_frame(implicate: Implicate, table: TableSelector | None) -> pd.DataFrame:
    if isinstance(implicate, pd.DataFrame):
        if table is not None:
            raise StudyError("`table` is for related tables, and these implicates have only one.")
        return implicate
    if callable(table):
        return table(implicate)
    if table is None or table not in implicate:
        raise StudyError(
            f"Give `table`: one of {', '.join(implicate)}, or a function that joins them."
        )
    return implicate[table]


def _resolve_variance_inflation(requested: float | None, metadata: Mapping[str, Any]) -> float:
    if requested is None:
        return float(metadata.get("variance_inflation", 1))
    if not 1 <= requested < np.inf:
        raise StudyError(
            f"`variance_inflation` is {requested}; it must be a finite number of at least 1. "
            "Leave it out to use the factor that the files declare."
        )
    return requested


def _resolve_combining_rule(
    requested_rule: str | None, metadata: Mapping[str, Any], implicate_count: int
) -> CombiningRule:
    declared_rule = metadata.get("combining_rule", requested_rule)
    if "combining_rule" in metadata and declared_rule is None:
        raise StudyError(
            "No combining rule gives valid intervals for the way these files were made. Use them "
            "to explore, or synthesize with another method and without added noise."
        )
    if declared_rule not in list(CombiningRule):
        raise StudyError(f"Give `rule`, one of {', '.join(CombiningRule)}.")
    if requested_rule not in (None, declared_rule):
        raise StudyError(
            f"These files were made for the rule `{declared_rule}`, not `{requested_rule}`. "
            "Leave `rule` out, or set synthesis.combining_rule when you synthesize."
        )
    rule = CombiningRule(declared_rule)
    if implicate_count < rule.min_implicates:
        raise StudyError(
            f"The rule `{rule}` needs at least {rule.min_implicates} implicates for its "
            f"intervals to hold, and there are {implicate_count}."
        )
    return rule


def _read_release(release_directory: Path) -> tuple[list[Implicate], dict[str, Any]]:
    try:
        package = json.loads((release_directory / "datapackage.json").read_text("utf-8"))
        synthesis = package["synthesis"]
        # Each implicate once, from its CSV file if it has one.
        resources = sorted(package["resources"], key=lambda resource: resource["format"] == "csv")
        resource_by_key = {
            (resource.get("implicate") or 0, resource.get("table", "")): resource
            for resource in resources
            if resource.get("implicate") or resource.get("table")
        }
        frames = {key: _read_resource(release_directory, r) for key, r in resource_by_key.items()}
        # A public table, under the number 0, belongs to every implicate.
        implicates = [
            {name: frame for (n, name), frame in frames.items() if n in (0, number)}
            for number in sorted({number for number, _ in frames} - {0})
        ]
        design = dict(synthesis.get("design") or {})
        design["max_df"] = design.pop("maxDegreesOfFreedom", np.inf)
        return [tables.get("", tables) for tables in implicates], {
            "design": design,
            "combining_rule": synthesis["combiningRule"],
            "variance_inflation": float(synthesis.get("varianceInflation") or 1),
            "training_rows": synthesis["trainingRows"],
            "rows": synthesis["rows"],
        }
    except OSError, ValueError, KeyError, TypeError:
        raise DataError(
            f"{release_directory} is not a complete release. Give the directory that contains "
            "datapackage.json and codebook.csv."
        ) from None


def _read_resource(release_directory: Path, resource: Mapping[str, Any]) -> pd.DataFrame:
    path = release_directory / Path(resource["path"]).name
    # Only the codebook has every name, missing code and mark: .xpt and .xlsx cannot mark a -8.
    codebook = (release_directory / "codebook.csv").read_bytes().decode()
    return read_implicate(path, parse_codebook(codebook, resource.get("table", "")))
