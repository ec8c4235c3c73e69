"""The anonymous-walk histogram."""

from collections.abc import Iterator
from dataclasses import KW_ONLY
from functools import partial
from typing import Any

import torch
from torch import Tensor

from graphemb import checks, seeds
from graphemb.data.collection import GraphCollection
from graphemb.modules import setting
from graphemb.nn.graph_level.colors import COLOR_BITS
from graphemb.nn.graph_level.featurizer import GraphFeaturizer
from graphemb.nn.graph_level.labeled_walks import LabeledWalkSampler
from graphemb.sampling import anonymous

_DEFAULT_SAMPLES = 10_000
_MAX_SAMPLES = 10**10
_MAX_DENSE_LENGTH = 8


class AnonymousWalkHistogram(GraphFeaturizer):
    """The distribution of anonymous walks from a uniform start node (Ivanov and Burnaev 2018).

    Column r is always the pattern `pattern_unrank(r, length)`, so no fitting is needed. A walk
    stays at a sink, so an isolated node yields the pattern 1 1 ... 1. An empty graph yields zeros.
    With `use_labels`, a column is a hash of a pattern and of the node labels along it.

    Raises:
        ValueError: if more than one of `num_samples`, `eps` or `delta`, and `exact` is given, or if
            `use_labels` is combined with `eps`, `delta` or `sparse=False`.

    >>> AnonymousWalkHistogram(length=3, exact=True)([nx.cycle_graph(3)])
    tensor([[0.0000, 0.0000, 0.5000, 0.0000, 0.5000]])
    """

    length: int = setting.integer(7, "nodes in an anonymous walk", 1, anonymous.MAX_PATTERN_LENGTH)
    num_samples: setting.Derived[int] = setting.integer(
        None, "walks for each graph (10,000)", maximum=_MAX_SAMPLES
    )
    eps: float | None = setting.number(
        None, "sample enough walks to keep the L1 error under this (0.1)"
    )
    delta: float | None = setting.number(None, "the probability of exceeding eps (0.01)")
    _: KW_ONLY
    exact: bool = setting.switch(
        False, "enumerate every walk instead of sampling; for small graphs"
    )
    sparse: setting.Derived[bool] = setting.switch(
        None, "return a sparse COO tensor (above length 8)", flag=None
    )
    seed: int | None = setting.value(None, "by default drawn from torch's generator in each call")
    use_labels: bool = setting.switch(
        False, "include node labels, or else degrees, in walk patterns"
    )

    def build(self) -> None:
        eps, delta, sample_count = self.eps, self.delta, self.num_samples
        has_bound = eps is not None or delta is not None
        if [has_bound, sample_count is not None, self.exact].count(True) > 1:
            raise ValueError("give only one of num_samples, eps and delta, and exact")
        if has_bound:
            bound = 0.1 if eps is None else eps, 0.01 if delta is None else delta
            sample_count = anonymous.required_samples(self.length, *bound)
            checks.validate_integer(
                "the number of samples for eps and delta", sample_count, 1, _MAX_SAMPLES
            )
        self.resolve_settings(num_samples=sample_count or _DEFAULT_SAMPLES)
        if self.use_labels and (has_bound or self.sparse is False):
            raise ValueError("with use_labels, the result is sparse and eps and delta do not apply")
        if self.sparse is None:
            self.resolve_settings(sparse=self.use_labels or self.length > _MAX_DENSE_LENGTH)
        self.dim = 2**COLOR_BITS if self.use_labels else anonymous.num_anonymous_walks(self.length)
        super().build()

    def _iterate_probabilities(self, graphs: GraphCollection) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield blocks of (graph * dim + column, probability)."""
        labeled_sampler = LabeledWalkSampler(graphs, self.length) if self.use_labels else None
        if self.exact:
            graph_ids, walks, probabilities = anonymous.enumerate_walks(graphs, self.length)
            encode = labeled_sampler.hash_walks if labeled_sampler else anonymous.pattern_rank
            columns = torch.cat([encode(chunk) for chunk in walks.split(2**18)])
            yield graph_ids * self.dim + columns, probabilities
            return
        count_unlabeled = partial(anonymous.count_patterns, graphs, self.length)
        count_patterns = labeled_sampler.count_patterns if labeled_sampler else count_unlabeled
        for graph_ids, columns, counts in count_patterns(
            self.num_samples, seeds.resolve_seed(self.seed)
        ):
            yield graph_ids * self.dim + columns, counts.double() / self.num_samples

    def forward(self, graphs: Any) -> Tensor:
        """Compute the histogram of each graph.

        Args:
            graphs: a `GraphCollection`, or any input of `as_graphs`.

        Returns:
            float32 [len(graphs), dim], in COO format if `sparse`, and on a GPU if the graphs or the
            module are on one.
        """
        graphs = self.move_to_device(graphs)
        blocks = self._iterate_probabilities(graphs) if graphs.union.num_nodes else ()
        assemble_matrix = self.assemble_sparse_matrix if self.sparse else self.assemble_dense_matrix
        return assemble_matrix(graphs, self.dim, blocks)
