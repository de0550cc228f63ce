"""A gradient-boosted discriminator between synthetic and real rows."""

from dataclasses import replace

import numpy as np
from scipy.special import expit
from sklearn.ensemble import HistGradientBoostingClassifier
from threadpoolctl import threadpool_limits

from synthwright.core.arrays import Floats, Ints, Mask
from synthwright.evaluation.context import MetricContext, Scope, Score, memoize, subsample_indices
from synthwright.evaluation.encoding import EncodedSample, TableEncoder
from synthwright.evaluation.intervals import compute_auc
from synthwright.evaluation.utility.propensity import Propensities, sample_discriminator_rows

_FOLD_COUNT = 2
_MAX_LEVELS = 100
_MAX_REPORTED_COLUMNS = 5


def _build_features(samples: list[EncodedSample], encoder: TableEncoder, columns: Ints) -> Floats:
    """Encode numbers as ranks, with negative values for missing codes, and categories as codes."""
    features = []
    for column_index in columns:
        if encoder.is_category[column_index]:
            features.append(
                np.concatenate([np.minimum(s.values[column_index], _MAX_LEVELS) for s in samples])
            )
            continue
        numbers = np.concatenate(
            [s.table.get_numbers(encoder.names[column_index]) for s in samples]
        )
        missing_codes = -1.0 - np.concatenate([s.bins[column_index] for s in samples])
        features.append(
            np.where(np.isnan(numbers), missing_codes, np.unique(numbers, return_inverse=True)[1])
        )
    return np.column_stack(features).astype(float)


def _assign_folds(samples: list[EncodedSample], labels: Mask, rng: np.random.Generator) -> Ints:
    """Stratified folds. A cluster stays in one fold, or the model would learn to recognize it."""
    folds = np.empty(len(labels), int)
    folds[np.lexsort((rng.random(len(labels)), labels))] = np.arange(len(labels)) % _FOLD_COUNT
    start = 0
    for sample in samples:
        if sample.clusters is not None:
            _, indices, sizes = np.unique(sample.clusters, return_inverse=True, return_counts=True)
            if len(sizes) >= _FOLD_COUNT:
                ranks = np.argsort(np.lexsort((rng.random(len(sizes)), sizes)))
                folds[start : start + len(sample)] = ranks[indices] % _FOLD_COUNT
        start += len(sample)
    return folds


@memoize
def fit_boosted_discriminator(
    context: MetricContext, scope: Scope, shuffled: bool = False
) -> Propensities:
    """Estimate propensity scores for `scope`, cross-validated so that overfitting has no effect.

    With `shuffled`, the labels are permuted, which gives the scores under the null hypothesis.
    """
    samples, labelled_rows = sample_discriminator_rows(context, scope, True)
    columns, rng = (
        context.get_column_indices(scope),
        context.seed.create_rng("boosted discriminator"),
    )
    features = _build_features(samples, context.encoder, columns)
    labels = rng.permutation(labelled_rows.is_synthetic) if shuffled else labelled_rows.is_synthetic
    folds = _assign_folds(samples, labels, rng)
    weights = labelled_rows.weights if np.ptp(labelled_rows.weights) else None
    probabilities = np.empty(len(labels))
    with threadpool_limits(1, user_api="openmp"):  # Other metrics run concurrently.
        for fold in range(_FOLD_COUNT):
            model = HistGradientBoostingClassifier(
                max_iter=40, learning_rate=0.25, max_leaf_nodes=16, max_bins=128,
                l2_regularization=5, early_stopping=False, random_state=0,
                categorical_features=context.encoder.is_category[columns],
            )  # fmt: skip
            is_training, is_test = folds != fold, folds == fold
            model.fit(
                features[is_training],
                labels[is_training],
                None if weights is None else weights[is_training],
            )
            probabilities[is_test] = expit(model.decision_function(features[is_test]))
        propensities = replace(labelled_rows, probabilities=probabilities, is_synthetic=labels)
        if (propensities.compute_auc(3).low or 0) <= 0.5:
            return propensities
        important_indices = _rank_by_permutation_importance(
            model, features[is_test], labels[is_test], rng
        )
    return replace(
        propensities, important_columns=context.encoder.get_names(columns[important_indices])
    )


def _rank_by_permutation_importance(
    model: HistGradientBoostingClassifier, features: Floats, labels: Mask, rng: np.random.Generator
) -> Ints:
    """Return the indices of the columns of `features` whose permutation lowers the AUC most."""
    row_indices = subsample_indices(len(labels), 1500, rng)
    features, labels = features[row_indices], labels[row_indices]
    baseline_auc, losses = compute_auc(model.decision_function(features), labels)[0], []
    for column in features.T:
        original = column.copy()
        rng.shuffle(column)
        losses.append(baseline_auc - compute_auc(model.decision_function(features), labels)[0])
        column[:] = original
    top_indices = np.argsort(losses)[::-1][:_MAX_REPORTED_COLUMNS]
    return np.asarray(top_indices[np.array(losses)[top_indices] > max(max(losses) / 4, 0)])


def compute_detection_auc(context: MetricContext, scope: Scope) -> list[Score]:
    """Compute the AUC of the boosted discriminator on `scope`."""
    return [fit_boosted_discriminator(context, scope).compute_auc(context.z)]


def compute_detection_specks(context: MetricContext, scope: Scope) -> list[Score]:
    """Compute the SPECKS statistic of the boosted discriminator on `scope`."""
    return [fit_boosted_discriminator(context, scope).compute_specks()]


def compute_detection_pmse_ratio(context: MetricContext, scope: Scope) -> list[Score]:
    """Divide the boosted discriminator's pMSE on `scope` by its pMSE with permuted labels."""
    propensities, null_pmse = (
        fit_boosted_discriminator(context, scope),
        fit_boosted_discriminator(context, scope, True).compute_pmse(),
    )
    return (
        [Score(propensities.compute_pmse() / null_pmse, note=propensities.note)]
        if null_pmse
        else []
    )
