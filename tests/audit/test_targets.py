"""The encoding of the units that an audit attacks."""

import numpy as np
import pandas as pd

from synthwright.audit.targets import EncodedUnits
from synthwright.gold.build import build_gold_table
from synthwright.schemas.study import Study


def test_encoded_units_with_clusters_leaves_out_their_ids():
    scores = np.random.default_rng(0).integers(0, 20, 600)
    frame = pd.DataFrame({"school": np.arange(600) // 15, "score": scores})
    table = build_gold_table(Study(clusters=[{"id": "school"}]), frame).table
    assert "school" in table.names
    assert list(EncodedUnits(table).encoder.names) == ["score"]
