"""Native samplers of walks, edges and anonymous walks, on the graph's device."""

from graphemb.sampling.alias import AliasTable
from graphemb.sampling.anonymous import (
    anonymize,
    num_anonymous_walks,
    pattern_rank,
    pattern_unrank,
    required_samples,
)
from graphemb.sampling.edges import sample_edges
from graphemb.sampling.walks import random_walk

__all__ = [
    "AliasTable",
    "anonymize",
    "num_anonymous_walks",
    "pattern_rank",
    "pattern_unrank",
    "random_walk",
    "required_samples",
    "sample_edges",
]
