"""Metapath2vec."""

from typing import Any

from torch import Tensor

from graphemb.linalg.rows import SparseRows
from graphemb.modules import setting
from graphemb.modules.registry import register
from graphemb.modules.table_module import TableModule
from graphemb.nn.skipgram.node2vec import Node2vec
from graphemb.sampling.metapaths import MetapathWalker


def _validate_metapaths(name: str, metapaths: Any) -> list[list[str]]:
    paths = (
        [metapaths]
        if all(isinstance(node_type, str) for node_type in metapaths)
        else list(metapaths)
    )
    if not all(
        isinstance(path, list | tuple)
        and path
        and all(isinstance(node_type, str) for node_type in path)
        for path in paths
    ):
        example = [["paper", "author", "paper"]]
        raise ValueError(f"{name} must be lists of types, such as {example}; got {metapaths!r}")
    return [list(path) for path in paths]


def _parse_metapaths(text: str) -> list[list[str]]:
    return [path.replace(",", " ").split() for path in text.split(";") if path.strip()]


class _MetapathSettings(TableModule):
    """Declared in a base class, so that `metapaths` precedes the settings of `Node2vec`."""

    metapaths: setting.Converted[list[list[str]]] = setting.required(
        "cycles of types; as a flag, 'paper,author,paper;paper,subject,paper'",
        _validate_metapaths,
        type=list,
        parse=_parse_metapaths,
    )


@register("metapath2vec")
class Metapath2vec(Node2vec, _MetapathSettings):
    """Skip-gram on random walks that follow cycles of node types.

    From Dong et al., "metapath2vec: Scalable Representation Learning for Heterogeneous Networks",
    KDD 2017. Each step goes to a neighbor of the metapath's next type, in proportion to weight. A
    metapath returns to its first type. All metapaths train one table, and a node that none reaches
    gets a zero vector.

    Args:
        graph: a typed `Graph`, a path, or any other input of `as_graph`.

    >>> graph = graphemb.as_graph([[0, 1, 1], [0, 0, 1]], types=("user", "movie"))
    >>> model = Metapath2vec(graph, [["user", "movie", "user"]], dim=8).fit(progress=False)
    >>> model.vectors["movie:1"].shape
    (8,)
    """

    p: float = setting.attribute(1.0)
    q: float = setting.attribute(1.0)
    dw: bool = setting.attribute(False)
    walks: setting.Converted[Tensor | None] = setting.attribute(None)
    tree: Tensor | None = setting.attribute(None)

    def build(self) -> None:
        self._walker = MetapathWalker(self.graph, self.metapaths)
        super().build()

    def _sample_walks(self, starts: Tensor, length: int, seed: int) -> Tensor:
        return self._walker.sample_walks(starts, length, seed)

    def _get_walk_adjacency(self) -> SparseRows:
        return self._walker.arcs

    def find_isolated_rows(self) -> Tensor:
        arcs = self._walker.arcs
        return (arcs.offsets.diff() == 0).index_fill_(0, arcs.columns.long(), False)
