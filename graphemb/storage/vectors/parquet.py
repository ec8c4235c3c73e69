"""Vectors as a Parquet file with the columns `name` and `vector`."""

import io
import json
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc

from graphemb.storage.sources import MAX_MATRIX_EXPANSION_RATIO, validate_expansion
from graphemb.storage.vectors.metadata import VectorMetadata
from graphemb.storage.vectors.records import (
    RowBlocks,
    StoredVectors,
    VectorHeader,
    make_stored_names,
)


def write_parquet_vectors(file: IO[bytes], header: VectorHeader, blocks: RowBlocks) -> None:
    import pyarrow.parquet as pq

    names, dim, metadata = header
    columns = {"name": pa.large_string(), "vector": pa.list_(pa.float32(), dim)}
    entries = {"graphemb.kinds": names.kinds, "graphemb.vectors": json.dumps(metadata.to_dict())}
    schema = pa.schema(columns, entries)
    with pq.ParquetWriter(file, schema, use_dictionary=False, compression="none") as writer:
        for block_names, rows in blocks:
            vectors = pa.FixedSizeListArray.from_arrays(rows.numpy().reshape(-1), dim)
            writer.write_table(pa.table([block_names, vectors], schema=schema))


def read_parquet_vectors(file: IO[bytes]) -> StoredVectors:
    import pyarrow.parquet as pq

    parquet = pq.ParquetFile(file)
    groups = [parquet.metadata.row_group(index) for index in range(parquet.num_row_groups)]
    chunks = [group.column(index) for group in groups for index in range(group.num_columns)]
    expanded_bytes = sum(max(c.total_uncompressed_size, 4 * c.num_values) for c in chunks)
    validate_expansion("it", file.seek(0, io.SEEK_END), expanded_bytes, MAX_MATRIX_EXPANSION_RATIO)
    table = parquet.read()
    if not {"name", "vector"} <= set(table.column_names):
        raise ValueError(f"it needs the columns name and vector, got {table.column_names}")
    lengths = pc.list_value_length(table["vector"]).unique().to_pylist()
    if len(lengths) > 1 or None in lengths:
        raise ValueError(f"its vectors must all have one length, got {lengths[:8]}")
    dim = lengths[0] if lengths else getattr(table["vector"].type, "list_size", 0)
    values = pc.list_flatten(table["vector"]).to_numpy()
    entries = table.schema.metadata or {}
    names = make_stored_names(
        table["name"].to_pylist(), entries.get(b"graphemb.kinds", b"").decode()
    )
    fields = json.loads(entries.get(b"graphemb.vectors", "{}"))
    metadata = VectorMetadata(**{k: v for k, v in fields.items() if k in VectorMetadata._fields})
    return StoredVectors(names, values.reshape(len(table), dim).copy(), metadata)
