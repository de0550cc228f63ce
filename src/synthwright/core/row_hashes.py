"""64-bit hashes of a data frame's rows, in memory that is bounded by a few columns."""

import numpy as np
import pandas as pd

from synthwright.core.arrays import Ints, Mask
from synthwright.core.spill import compute_by_chunk

HASH_MULTIPLIER = np.int64(0x5851F42D4C957F2D)


def hash_frame_rows(frame: pd.DataFrame) -> Ints:
    """pandas' hash of each row of `frame`, without its index."""

    def hash_chunk(chunk: slice) -> Ints:
        rows = frame.iloc[chunk]
        for name, dtype in rows.dtypes.items():  # pandas would hash every category for each chunk.
            if isinstance(dtype, pd.CategoricalDtype) and len(dtype.categories) > len(rows):
                rows[name] = rows[name].cat.remove_unused_categories()
        return np.asarray(pd.util.hash_pandas_object(rows, index=False)).view(np.int64)

    return compute_by_chunk(hash_chunk, len(frame), np.int64)


def flag_repeats(hashes: Ints) -> Mask:
    """Which of `hashes` occur more than once. Where few do, sorting beats a hash table."""
    ordered = np.sort(hashes)
    repeated = ordered[1:][ordered[1:] == ordered[:-1]]
    return np.asarray(pd.Index(hashes, copy=False).isin(repeated))
