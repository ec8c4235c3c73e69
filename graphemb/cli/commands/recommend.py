"""`graphemb recommend`: each node's most likely new neighbors."""

import logging

from graphemb.cli.options import inputs, methods, outputs, queries, training
from graphemb.cli.options.arguments import Options
from graphemb.cli.options.flags import FlagGroup, FlagScope, make_flag
from graphemb.data.embedding import read_embedding
from graphemb.data.lookup import find_row_indices, make_candidate_mask
from graphemb.nn.auto.link_scores import validate_metric
from graphemb.pipelines.embed import embed
from graphemb.pipelines.recommend import recommend

logger = logging.getLogger("graphemb")

_EMBED_DESTS = {"dim", "effort", "seed"}


def declare_flags() -> list[FlagGroup]:
    main_flags = [
        *queries.QUERY_FLAGS,
        make_flag(
            "--halves", True, "score first halves against second halves (default: as stored)"
        ),
        make_flag("--metric", str.lower, "dot, cosine or neighborhood (default: by the purpose)"),
    ]
    return [
        FlagGroup("main options", main_flags),
        FlagGroup(
            "computing vectors, without --embedding", [methods.DIM_FLAG, methods.EFFORT_FLAG]
        ),
        inputs.GRAPH_FLAGS,
        training.RUNTIME_FLAGS,
    ]


def select_flags(options: Options) -> FlagScope:
    if options.get("embedding"):
        return FlagScope("recommend with --embedding", options.declared_dests - _EMBED_DESTS)
    return FlagScope("recommend without --embedding", options.declared_dests - {"halves"})


def run_command(options: Options) -> None:
    device, halves = training.get_device(options), options.get("halves")
    outputs.validate_table_output(options)
    validate_metric(metric := options.get("metric", "auto"))
    graph = inputs.read_input_graph(options)
    arguments = queries.get_search_arguments(options, graph.names)
    # Reject unknown node names before the vectors are computed.
    find_row_indices(graph.names, arguments.get("nodes", []))
    make_candidate_mask(graph.names, arguments["among"])
    if path := options.get("embedding"):
        vectors = read_embedding(path)
    else:
        vectors = embed(graph, purpose="links", **options.select("device", *_EMBED_DESTS))
    if vectors.purpose is None and metric == "auto" and not (halves or vectors.halves):
        logger.info(
            "%s records no purpose, so it is ranked by dot product; for vectors that measure "
            "similarity, such as node2vec's, use --metric neighborhood",
            path,
        )
    table = recommend(vectors, graph, halves=halves, metric=metric, device=device, **arguments)
    queries.write_results(table, options)
