"""The design of an analyst's frames, and the analyses that are given as functions."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from synthwright.core.arrays import Ints
from synthwright.core.errors import StudyError, format_suggestion
from synthwright.evaluation.sampling_design import SamplingDesign

Statistic = Callable[[pd.DataFrame], Any]

BOOTSTRAP_RESAMPLE_COUNT = 200


class ImplicateFit(NamedTuple):
    estimates: pd.Series
    variances: pd.Series  # Squared standard errors.
    df: float = np.inf  # The design's degrees of freedom.


def require_columns(frame: pd.DataFrame, key: str, names: Iterable[str], hint: str = "") -> None:
    """Raise a `StudyError` that starts with `key` if `frame` lacks one of `names`."""
    for name in names:
        if name not in frame:
            suggestion = format_suggestion(name, map(str, frame.columns))
            raise StudyError(f"{key}: there is no column {name!r}.{suggestion}{hint}")


class SurveyColumns(NamedTuple):
    """The column names of a survey design. Clusters are nested in strata."""

    weights: str | None = None
    strata: str | None = None
    clusters: tuple[str, ...] = ()

    @property
    def has_design(self) -> bool:
        return bool(self.strata or self.clusters)

    def get_weights(self, frame: pd.DataFrame) -> pd.Series:
        """The weights of the rows of `frame`, 1 by default."""
        if self.weights is None:
            return pd.Series(1.0, frame.index)
        require_columns(frame, "weights", [self.weights])
        return frame[self.weights].astype(float)

    def build_design(self, frame: pd.DataFrame) -> SamplingDesign:
        """The design of the rows of `frame`. With no `clusters`, each row is one."""
        strata = [self.strata] if self.strata else []
        require_columns(frame, "strata", strata)
        hint = " Keep or join the column that identifies the clusters, or name it in `clusters`."
        require_columns(frame, "clusters", self.clusters, hint)
        return SamplingDesign.from_ids(
            _index_groups(frame, self.clusters) if self.clusters else np.arange(len(frame)),
            _index_groups(frame, strata) if strata else None,
        )


def _index_groups(frame: pd.DataFrame, names: Sequence[str]) -> Ints:
    return np.asarray(frame.groupby(list(names), dropna=False, observed=True).ngroup())


def run_statistic(
    frames: Sequence[pd.DataFrame],
    statistic: Statistic,
    survey: SurveyColumns,
    id_names: Sequence[str] = (),
) -> list[ImplicateFit]:
    """Apply `statistic` to each of `frames`, and bootstrap the variances if it gives no valid ones.

    The bootstrap draws the clusters of `survey`, and renumbers the columns `id_names` in each.
    """
    fits, rng = [], np.random.default_rng(0)
    for frame in frames:
        result, design = statistic(frame), survey.build_design(frame)
        estimates = _get_estimates(result)
        if isinstance(result, tuple):
            variances = result[1]
        elif hasattr(result, "bse") and not (survey.has_design and _assumes_independence(result)):
            variances = result.bse**2
        else:
            resamples = _resample_clusters(frame, design, id_names, rng)
            variances = pd.DataFrame([_get_estimates(statistic(each)) for each in resamples]).var()
            sizes = np.bincount(design.cluster_strata)
            # Drawing n of a stratum's n clusters understates its variance by the factor (n - 1)/n.
            variances *= np.average(sizes / np.maximum(sizes - 1, 1), weights=sizes)
        if not isinstance(variances, pd.Series):
            variances = pd.Series(np.atleast_1d(variances), estimates.index)
        df = design.count_degrees_of_freedom() if survey.has_design else np.inf
        fits.append(ImplicateFit(estimates, variances, df))
    return fits


def _assumes_independence(result: Any) -> bool:
    """Whether the statsmodels `result` is neither a mixed model's, a GEE's nor cluster-robust."""
    has_groups = getattr(result.model, "groups", None) is not None
    return not has_groups and getattr(result, "cov_type", "").lower() != "cluster"


def _resample_clusters(
    frame: pd.DataFrame, design: SamplingDesign, id_names: Sequence[str], rng: np.random.Generator
) -> Iterator[pd.DataFrame]:
    rows, sizes = np.argsort(design.clusters, kind="stable"), np.bincount(design.clusters)
    starts, strata = np.cumsum(sizes) - sizes, np.sort(design.cluster_strata)
    by_stratum, stratum_sizes = np.argsort(design.cluster_strata), np.bincount(strata)
    ids = {name: pd.factorize(frame[name])[0] for name in id_names if name in frame}
    for _ in range(BOOTSTRAP_RESAMPLE_COUNT):
        drawn = by_stratum[np.searchsorted(strata, strata) + rng.integers(stratum_sizes[strata])]
        draws = np.repeat(np.arange(len(drawn)), sizes[drawn])
        positions = np.arange(len(draws)) - np.searchsorted(draws, draws)
        indices = rows[starts[drawn][draws] + positions]
        new_ids = {name: draws * (len(frame) + 1) + codes[indices] for name, codes in ids.items()}
        yield frame.iloc[indices].reset_index(drop=True).assign(**new_ids)


def _get_estimates(result: Any) -> pd.Series:
    if isinstance(result, tuple):
        result = result[0]
    elif hasattr(result, "bse"):
        result = result.params
    return pd.Series(result, index=["statistic"] if np.isscalar(result) else None, dtype=float)
