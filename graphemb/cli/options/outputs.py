"""Flags and functions for writing vectors, models and scores."""

import json
import logging
import sys
from typing import Any

from graphemb.cli.options.arguments import Options
from graphemb.cli.options.flags import FlagGroup, make_flag
from graphemb.data.embedding import Embedding
from graphemb.evaluate import Result
from graphemb.storage.files import get_format_suffix, is_standard_output

logger = logging.getLogger("graphemb")

_NON_TABLE_SUFFIXES = (".npz", ".npy", ".bin", ".json", ".jsonl", ".xlsx", ".feather", ".arrow")

OUTPUT_FLAG = make_flag(
    "--output", str, "word2vec text; or .bin, .npz, .parquet, .csv or .tsv; - prints"
)
SAVE_MODEL_FLAG = make_flag("--save-model", str, "a file for the whole model")
JSON_FLAG = make_flag("--json", True, "print the result as JSON")
CLASSIFIER_FLAGS = FlagGroup(
    "node classification",
    [
        flag._replace(requires="label_file")
        for flag in (
            make_flag("--clf-ratio", float, "the fraction of labeled nodes to train on (0.5)"),
            make_flag("--splits", int, "the number of random splits to average over (5)"),
            make_flag("--thresholded", True, "predict labels without each node's true label count"),
        )
    ],
)


def write_outputs(result: Any, options: Options) -> None:
    """Write --save-model and --output. `result` is a trained module or an `Embedding`."""
    if path := options.get("save_model"):
        result.save(path)
        logger.info("wrote the model to %s", path)
    if path := options.get("output"):
        save = result.save if isinstance(result, Embedding) else result.save_embeddings
        save(path)
        logger.info("wrote %d vectors to %s", len(result.names), path)


def validate_table_output(options: Options) -> None:
    if (suffix := get_format_suffix(options.get("output", "-"))) in _NON_TABLE_SUFFIXES:
        raise ValueError(f"--output is a table, and must be .csv, .tsv or .parquet, got {suffix}")


def is_stdout_in_use(options: Options) -> bool:
    """Return whether --output or --save-model is written to standard output."""
    paths = options.select("output", "save_model").values()
    return any(path and is_standard_output(path) for path in paths)


def print_scores(result: Result, options: Options) -> None:
    """Print `result` to standard output, or to standard error if an output file uses that."""
    stream = sys.stderr if is_stdout_in_use(options) else sys.stdout
    print(json.dumps(result) if options.get("json") else result, file=stream)
