"""`graphemb neighbors`: each node's nearest vectors, by cosine similarity."""

from graphemb.cli.options import outputs, queries, training
from graphemb.cli.options.arguments import Options
from graphemb.cli.options.flags import FlagGroup
from graphemb.data.embedding import read_embedding


def declare_flags() -> list[FlagGroup]:
    return [FlagGroup("main options", queries.QUERY_FLAGS), training.DEVICE_FLAGS]


def run_command(options: Options) -> None:
    path, device = options.get_required("embedding"), training.get_device(options)
    outputs.validate_table_output(options)
    vectors = read_embedding(path)
    arguments = queries.get_search_arguments(options, vectors.names)
    queries.write_results(vectors.neighbors(device=device, **arguments), options)
