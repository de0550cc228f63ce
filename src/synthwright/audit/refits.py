"""Refits a recipe with each target included at random, and all other rows fixed."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import batched

import numpy as np

from synthwright.audit.features import FeatureBlock, FeatureExtractor, Features
from synthwright.audit.recipe import Recipe
from synthwright.audit.report import AttackResult, TargetGroup
from synthwright.audit.scoring import evaluate_attack
from synthwright.audit.targets import EncodedUnits
from synthwright.core.arrays import Floats, Ints, Mask
from synthwright.core.jit import iterate_on_threads
from synthwright.core.parallel import map_distributed
from synthwright.core.progress import Progress
from synthwright.core.seed import Seed
from synthwright.core.table import concat_rows

_BATCH_SIZE = 5  # Refits in one task of a cluster.


@dataclass(frozen=True, repr=False, eq=False)
class Refits:
    groups: Sequence[TargetGroup]  # Each target's.
    is_included: Mask  # By refit and target.
    features: Features
    seed: Seed

    def attack_group(
        self, group: TargetGroup, blocks: Sequence[FeatureBlock], alpha: float
    ) -> tuple[AttackResult, Floats]:
        """The result of `evaluate_attack` for the targets of `group`."""
        is_selected = np.array([each is group for each in self.groups])
        features = {block: self.features[block][:, is_selected] for block in blocks}
        rng = self.seed.create_rng("bootstrap", group)
        return evaluate_attack(
            group, features, blocks, self.is_included[:, is_selected], alpha, rng
        )


def run_refits(
    units: EncodedUnits,
    targets: dict[TargetGroup, Ints],
    is_used: Mask,
    recipe: Recipe,
    refit_count: int,
    seed: Seed,
    progress: Progress,
) -> Refits:
    """Refit `recipe` `refit_count` times, including each of `targets` with probability one half.

    `targets` holds distinct unit indices, and `is_used` is passed to `FeatureExtractor`.
    """
    unit_indices = np.concatenate(list(targets.values()))
    extractor = FeatureExtractor(units, unit_indices.tolist(), is_used, seed.create_rng("pairs"))
    is_included = seed.create_rng("inclusion").random((refit_count, len(unit_indices))) < 0.5
    refit_batch = partial(_refit_batch, units, unit_indices, is_included, extractor, recipe, seed)
    batches = batched(range(refit_count), _BATCH_SIZE, strict=False)
    results: list[Features] = []
    for batch_results in map_distributed(refit_batch, batches, locally=iterate_on_threads):
        results += batch_results
        progress("Fitting shadow models", len(results), refit_count)
    return Refits(
        [group for group, indices in targets.items() for _ in indices],
        is_included,
        {block: np.array([result[block] for result in results]) for block in FeatureBlock},
        seed,
    )


def _refit_batch(
    units: EncodedUnits,
    targets: Ints,
    is_included: Mask,
    extractor: FeatureExtractor,
    recipe: Recipe,
    seed: Seed,
    refit_indices: Sequence[int],
) -> list[Features]:
    results = []
    for index in refit_indices:
        is_training = ~np.isin(units.unit_indices, targets[~is_included[index]])
        training = units.table.take(is_training)
        candidate = recipe(training, units.table, seed.derive_child("refit", index))
        synthetic = concat_rows([t.select(units.encoder.names) for t in candidate.implicates])
        results.append(extractor.extract_features(synthetic, is_training, is_included[index]))
    return results
