"""Validation of a command's input and output paths, before any file is read."""

from collections.abc import Callable
from pathlib import Path

from graphemb.cli.options.arguments import Options
from graphemb.storage import files

_MODEL_DESTS = ("warm_start", "model", "history")
_INPUT_DESTS = ("input", "label_file", "features", "subgraphs", "embedding", *_MODEL_DESTS)
_OUTPUT_DESTS = ("output", "save_model", "checkpoint", "plot")


def _validate_exclusive_stream(
    options: Options, paths: list[tuple[str, str]], is_stream: Callable[[str], bool], stream: str
) -> None:
    flag_names = [options.get_flag_name(dest) for dest, path in paths if is_stream(path)]
    if len(flag_names) > 1:
        raise ValueError(f"{' and '.join(flag_names)} cannot share {stream}")


def validate_paths(options: Options) -> None:
    """Raise if an output is not writable, or would overwrite an input or another output."""
    inputs = [(dest, path) for dest in _INPUT_DESTS for path in options.get_all(dest)]
    outputs = list(options.select(*_OUTPUT_DESTS).items())
    _validate_exclusive_stream(options, inputs, files.is_standard_input, "standard input")
    _validate_exclusive_stream(options, outputs, files.is_standard_output, "standard output")
    for index, (dest, path) in enumerate(outputs):
        for other_dest, other_path in inputs + outputs[:index]:
            is_stdout = other_path == "-" and other_dest in _OUTPUT_DESTS
            if not is_stdout and files.would_overwrite(path, other_path):
                is_directory = Path(other_path).is_dir()
                conflict = "is in the directory of" if is_directory else "would overwrite"
                raise ValueError(
                    f"{options.get_flag_name(dest)} {conflict} "
                    f"{options.get_flag_name(other_dest)} ({other_path})"
                )
        if dest == "checkpoint" and files.is_stream(path):
            raise ValueError(f"--checkpoint must be a file to resume from, got the stream {path}")
        files.validate_writable(path)
