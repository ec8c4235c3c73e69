"""Converts a sheet of an Excel workbook to CSV for the text readers."""

import csv
import io
import warnings
from collections.abc import Collection
from typing import IO

from graphemb.io.schema.keywords import words
from graphemb.io.spelling import wrap_parser_errors
from graphemb.storage.files import PathLike
from graphemb.storage.sources import open_zip


def convert_sheet_to_csv(
    file: IO[bytes], path: PathLike, keywords: Collection[str], messages: list[str]
) -> IO[bytes]:
    """Converts the first sheet with two or more columns, preferring names with `keywords`."""
    from openpyxl import load_workbook

    open_zip(file, path)
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    with wrap_parser_errors(path, "xlsx"), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about styles and extensions, which are not read
        sheets = load_workbook(file, read_only=True, data_only=True).worksheets
        for sheet in sorted(sheets, key=lambda sheet: words(sheet.title).isdisjoint(keywords)):
            sheet.reset_dimensions()  # some programs declare them wrongly
            text.truncate(text.seek(0))
            is_table = False
            for row in sheet.iter_rows(values_only=True):
                is_table = is_table or sum(value is not None for value in row) > 1
                writer.writerow(
                    int(value) if type(value) is float and value % 1 == 0 else value
                    for value in row
                )
            if is_table:
                if len(sheets) > 1:
                    messages.append(f"the sheet {sheet.title!r} of {len(sheets)}")
                break
    return io.BytesIO(text.getvalue().encode())
