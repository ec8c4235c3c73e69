"""DeepWalk."""

from graphemb.modules import setting
from graphemb.modules.registry import register
from graphemb.nn.skipgram.node2vec import Node2vec


@register("deepwalk")
class DeepWalk(Node2vec):
    """Skip-gram with hierarchical softmax on first-order random walks.

    From Perozzi et al., "DeepWalk: Online Learning of Social Representations", KDD 2014. Each node
    within a randomly shrunk `window` predicts the bits of the center node's Huffman code.

    Args:
        graph: a `Graph`, a path, or any other input of `as_graph`.

    >>> DeepWalk(nx.karate_club_graph(), dim=16).fit(progress=False)().shape
    torch.Size([34, 16])
    """

    p: float = setting.attribute(1.0)
    q: float = setting.attribute(1.0)
    negative_ratio: int = setting.attribute(5)
    shift_scores: setting.Derived[bool] = setting.attribute(False)
    dw: bool = setting.attribute(True)
