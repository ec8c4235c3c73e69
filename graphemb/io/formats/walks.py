"""Walks and patterns as text."""

from collections.abc import Iterable
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from torch import Tensor

from graphemb.data.names import Names
from graphemb.storage.vectors.word2vec import quote_names


def write_walks(file: IO[bytes], blocks: Iterable[Tensor], names: Names) -> None:
    """Writes one line of `names` for each walk in `blocks`, omitting negative padding."""
    tokens, space = quote_names(names.array), pa.scalar(" ", pa.large_string())
    for block in blocks:
        walks = block.cpu().numpy()
        is_node = walks >= 0
        offsets = np.concatenate([[0], is_node.sum(1).cumsum()])
        lines = pc.binary_join(
            pa.LargeListArray.from_arrays(offsets, tokens.take(walks[is_node])), space
        )
        file.write("\n".join([*lines.to_pylist(), ""]).encode())
