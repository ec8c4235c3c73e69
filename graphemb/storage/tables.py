"""Tables as CSV, TSV or Parquet."""

import pyarrow as pa

from graphemb.storage.csv_fields import DELIMITERS, write_delimited
from graphemb.storage.files import PathLike, get_format_suffix, open_output


def write_table(table: pa.Table, path: PathLike) -> None:
    """Writes `table` as Parquet or TSV by the suffix of `path`, and otherwise as CSV."""
    suffix = get_format_suffix(path)
    with open_output(path) as file:
        if suffix == ".parquet":
            import pyarrow.parquet as pq

            pq.write_table(table, file)
        else:
            write_delimited(file, table, DELIMITERS.get(suffix, ","))
