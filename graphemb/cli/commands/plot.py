"""`graphemb plot`: a 2D projection of vectors, or a loss curve."""

from graphemb import nn
from graphemb.cli.options import inputs
from graphemb.cli.options.arguments import Options
from graphemb.cli.options.flags import FlagGroup, FlagScope, make_flag
from graphemb.data.embedding import read_embedding
from graphemb.plot import plot_embedding, plot_history


def declare_flags() -> list[FlagGroup]:
    main_flags = [
        make_flag("--embedding", str, "a file of vectors"),
        make_flag("--output", str, "a .png, .svg or .pdf file"),
        make_flag("--method", str.lower, "pca or tsne (pca)"),
        make_flag("--history", str, "plot the loss curve of this saved model instead"),
        make_flag("--seed", int, "the seed for t-SNE and for sampling a large embedding"),
    ]
    return [FlagGroup("main options", main_flags), inputs.LABEL_FLAGS]


def select_flags(options: Options) -> FlagScope:
    if options.get("history"):
        return FlagScope("--history", {"history", "output"})
    return FlagScope("plot", options.declared_dests)


def run_command(options: Options) -> None:
    output_path = options.get_required("output")
    if model_path := options.get("history"):
        plot_history(nn.load(model_path).history, output_path)
    else:
        vectors = read_embedding(options.get_required("embedding"))
        labels = inputs.read_label_file(options, vectors.names)
        plot_embedding(vectors, labels, output_path, **options.select("method", "seed"))
