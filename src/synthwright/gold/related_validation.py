"""Checks a synthetic dataset's keys, as they will be written, and its rules across tables."""

import numpy as np

from synthwright.core.dataset import Dataset
from synthwright.core.errors import SynthwrightError
from synthwright.gold.key_matching import attach_keys, match_keys
from synthwright.gold.linked_rules import find_rule_violations
from synthwright.schemas.study import Study


def validate_linked_implicate(implicate: Dataset, study: Study) -> None:
    """Raise `SynthwrightError` if `implicate` has an invalid key, or breaks a cross-table rule."""
    written, violations = match_keys(implicate.schema, attach_keys(implicate))
    errors = [f"rows of {each.table} have {each.description}" for each in violations]
    errors += [
        f"the keys of {key.table} disagree on their row of {key.parent}"
        for key, rows in implicate.parent_rows.items()
        if not implicate.schema[key.parent].is_implicit
        and not np.array_equal(rows, written.parent_rows[key])
    ]
    errors += [
        f"{name} breaks `{rule}`" for name, rule, _ in find_rule_violations(implicate, study)
    ]
    if errors:
        raise SynthwrightError(
            f"A synthetic dataset is invalid: {'; '.join(errors)}. This is a bug in Synthwright. "
            "Please report it."
        )
