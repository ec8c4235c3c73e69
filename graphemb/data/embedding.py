"""`Embedding`: a mapping from node or graph names to vectors."""

from __future__ import annotations

import numbers
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from graphemb import checks
from graphemb.data.halves import has_asymmetry_sentinel, split_asymmetric_vectors, validate_halves
from graphemb.data.lookup import (
    UnknownNameError,
    find_row_indices,
    is_single_name,
    make_candidate_mask,
)
from graphemb.data.names import Names
from graphemb.data.rankings import (
    find_most_similar,
    get_search_function,
    make_ranking_table,
    validate_k,
)
from graphemb.linalg.blocks import compute_gram
from graphemb.linalg.precision import full_precision
from graphemb.ops.device import resolve_device
from graphemb.search.rescoring import rescale_rows
from graphemb.storage.files import PathLike
from graphemb.storage.vectors import read_vectors, write_vectors
from graphemb.storage.vectors.metadata import PURPOSES, UNKNOWN_METADATA, VectorMetadata


def _as_tensor(values: Any) -> Tensor:
    if isinstance(values, np.ndarray):  # torch rejects read-only and negative-stride arrays
        values = np.require(values, requirements=["C", "W"])
    return torch.as_tensor(values).detach().to(torch.float32)


class Embedding(Mapping[str, np.ndarray]):
    """A read-only mapping from name to float32 vector.

    Indexing with a list of names returns a matrix. Keys are compared as text, so 7 finds "7". An
    unknown name raises a `KeyError` that suggests similar names.

    Args:
        names: distinct values in row order, which are converted with `str`.
        matrix: [len(names), dim], as a tensor, an array or nested lists.
        recipe, purpose, halves, is_supervised, training_names: see the attributes.

    Attributes:
        names: the `Names`, in row order.
        matrix: read-only NumPy array, [len(names), dim].
        tensor: the same values, on the device that they were computed on. They are copied to the
            host only when `matrix` or a row is requested.
        recipe: a description of how `embed` or `embed_graphs` computed the vectors, or None.
        purpose: "links" if dot products rank likely edges, "classify" if cosines measure node
            similarity, or None if unknown.
        halves: whether a row is a source embedding followed by a target embedding, as in HOPE; None
            if unknown.
        is_supervised: whether the vectors were fitted to node labels, as in a GCN.
        training_names: the nodes whose labels were used; None if unknown. Not stored in files.

    Raises:
        ValueError: if names repeat, `matrix` has the wrong shape, or `purpose` or `halves` is
            invalid.

    >>> vectors = Embedding(["a", "b", "c"], [[1, 0], [2, 0], [0, 1]])
    >>> vectors["b"].tolist(), vectors.most_similar("a", topn=1)
    ([2.0, 0.0], [('b', 1.0)])
    """

    # Defaults for objects that were pickled without these attributes.
    purpose: str | None = None
    halves: bool | None = None
    is_supervised: bool = False
    training_names: Names | None = None

    def __init__(
        self,
        names: Iterable[Any],
        matrix: Any,
        recipe: str | None = None,
        *,
        purpose: str | None = None,
        halves: bool | None = None,
        is_supervised: bool = False,
        training_names: Names | None = None,
    ) -> None:
        if purpose not in (None, *PURPOSES):
            raise ValueError(f"purpose must be 'classify', 'links' or None, not {purpose!r}")
        self.recipe, self.purpose = recipe, purpose
        self.is_supervised, self.training_names = bool(is_supervised), training_names
        self.names = Names.from_values(names)
        self.tensor = _as_tensor(matrix)
        if self.tensor.ndim != 2 or len(self.tensor) != len(self.names):
            shape = list(self.tensor.shape)
            raise ValueError(
                f"matrix must have shape [{len(self.names)}, dim], one row for each name, got "
                f"{shape}"
            )
        self.halves = validate_halves(halves, self.dim)

    @cached_property
    def matrix(self) -> np.ndarray:
        matrix = self.tensor.cpu().numpy()
        matrix.flags.writeable = False
        return matrix

    @property
    def dim(self) -> int:
        return self.tensor.shape[1]

    def __getitem__(self, names: Any) -> np.ndarray:
        if not is_single_name(names, self.names):
            return self.matrix[find_row_indices(self.names, names).numpy()]
        if isinstance(names, Tensor):
            names = names.item()
        if names not in self.names:
            raise UnknownNameError(str(names), self.names)
        return self.matrix[self.names.index(names)]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        """Returns the matrix. Without this method NumPy would convert the mapping's keys."""
        return np.array(self.matrix, dtype) if copy else np.asarray(self.matrix, dtype)

    def __contains__(self, name: object) -> bool:
        return name in self.names

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "matrix"}

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.names)

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Embedding)
            and self.names == other.names
            and self.tensor.equal(other.tensor.to(self.tensor.device))
        )

    def __repr__(self) -> str:
        return f"Embedding({len(self)} vectors, dim={self.dim})"

    def _get_metadata(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in VectorMetadata._fields}

    def _replace_rows(self, names: Names, matrix: Tensor) -> Embedding:
        metadata = self._get_metadata()
        return Embedding(names, matrix, self.recipe, training_names=self.training_names, **metadata)

    def to(self, device: str | torch.device) -> Embedding:
        """Returns an `Embedding` with `tensor` on `device`."""
        return self._replace_rows(self.names, self.tensor.to(device))

    def of_type(self, type: str) -> Embedding:
        """Selects the vectors of one node type.

        Args:
            type: the type name, such as "movie".

        Returns:
            An `Embedding` whose names are the ids without the `type:` prefix.

        Raises:
            ValueError: if there is no such type.

        >>> Embedding(["user:1", "movie:1"], [[1], [2]]).of_type("movie")[1].tolist()
        [2.0]
        """
        rows, names = self.names.of_type(type)
        vectors = self._replace_rows(names, self.tensor[rows])
        if self.training_names is not None:
            is_training_row = self.training_names.find(self.names.take(rows)) >= 0
            vectors.training_names = names.take(np.flatnonzero(is_training_row))
        return vectors

    def _is_vector(self, query: Any) -> bool:
        """Whether `query` holds coordinates: floats, or `dim` integers that are not names."""
        if is_single_name(query, self.names) or len(query) == 0:
            return False
        if isinstance(query[0], Tensor | np.ndarray | list) and np.ndim(query[0]) == 1:
            return True
        if not all(isinstance(value, numbers.Real) for value in query):
            return False
        is_name = [value in self.names for value in query]
        if all(isinstance(value, numbers.Integral) for value in query):
            return len(query) == self.dim and not any(is_name)
        return not all(is_name)

    def most_similar(self, names: Any, topn: int = 10) -> list[Any]:
        """Finds the nearest vectors by cosine similarity, with an exact search.

        A query's own row is excluded. Zero rows, such as those of isolated nodes, match nothing.

        Args:
            names: a name, a vector [dim], or a sequence of names or of vectors.
            topn: the maximum number of results for each query.

        Returns:
            A list of (name, similarity) in descending order; for several queries, a list of such
                lists.

        Raises:
            KeyError: if a name is unknown.
            ValueError: if a vector does not have `dim` finite values.

        >>> Embedding(["a", "b"], [[1, 0], [0, 1]]).most_similar([0.0, 3.0], topn=1)
        [('b', 1.0)]
        """
        query = names.tolist() if isinstance(names, Tensor | np.ndarray) else names
        is_single = is_single_name(query, self.names)
        query = query if is_single or isinstance(query, pa.Array | pa.ChunkedArray) else list(query)
        if self._is_vector(query):
            points, rows = _as_tensor(np.array(query)).to(self.tensor.device), None
            if points.shape[-1] != self.dim or points.ndim > 2 or not points.isfinite().all():
                raise ValueError(
                    f"a vector must be {self.dim} finite numbers, got shape {list(points.shape)}"
                )
            is_single, points = points.ndim == 1, points.view(-1, self.dim)
        else:
            rows = find_row_indices(self.names, query).to(self.tensor.device)
            points = self.tensor[rows]
        topn = validate_k(checks.validate_integer("topn", topn), len(points), len(self))
        top_k = find_most_similar(points, self.tensor, topn, rows)
        neighbor_names = self.names.array.take(top_k.columns.cpu().numpy().ravel()).to_pylist()
        width = top_k.columns.shape[1]
        results = [
            [
                (neighbor_names[query_index * width + i], score)
                for i, score in enumerate(scores)
                if score > -np.inf
            ]
            for query_index, scores in enumerate(top_k.scores.tolist())
        ]
        return results[0] if is_single else results

    def neighbors(
        self,
        nodes: Any = None,
        k: int = 10,
        among: Any = None,
        *,
        approximate: bool = False,
        device: str | torch.device = "auto",
    ) -> pa.Table:
        """Finds the `k` nearest neighbors of `nodes` by cosine similarity.

        Args:
            nodes: the query names; by default all.
            k: the maximum number of neighbors of each node.
            among: the candidates, as a node type or a list of names; by default all.
            approximate: search with FAISS, at a recall of about 0.95; for millions of nodes.
            device: "auto" keeps vectors that are on a GPU there, and otherwise uses any usable GPU.

        Returns:
            An Arrow table of `node`, `neighbor`, `rank` (from 1) and `score`.

        Raises:
            KeyError: if a name is unknown.
            MemoryError: if the table does not fit in memory.

        >>> Embedding([7, 8, 9], [[1, 0], [2, 0], [0, 1]]).neighbors([7], k=1).to_pylist()
        [{'node': 7, 'neighbor': 8, 'rank': 1, 'score': 1.0}]
        """
        rows = torch.arange(len(self)) if nodes is None else find_row_indices(self.names, nodes)
        k, candidate_mask = (
            validate_k(k, len(rows), len(self)),
            make_candidate_mask(self.names, among),
        )
        stays_on_device = device == "auto" and not self.tensor.is_cpu
        matrix = self.tensor if stays_on_device else self.tensor.to(resolve_device(device))
        rows, candidate_mask = rows.to(matrix.device), candidate_mask.to(matrix.device)
        top_k = find_most_similar(
            matrix[rows], matrix, k, rows, candidate_mask, get_search_function(approximate)
        )
        return make_ranking_table(self.names, rows, top_k)

    def to_frame(self) -> Any:
        """Returns a copy as a pandas DataFrame [len, dim], indexed by ids of their original type.

        >>> Embedding([7], [[0.5, 2]]).to_frame().loc[7].tolist()  # doctest: +SKIP
        [0.5, 2.0]
        """
        import pandas as pd

        index = pd.Index(self.names.get_ids().to_pandas(), name="node")
        return pd.DataFrame(self.matrix, index=index, copy=True)

    @full_precision()
    def align(self, reference: Embedding) -> Embedding:
        """Rotates these vectors onto `reference`, by orthogonal Procrustes on the shared names.

        The map is orthogonal, so it preserves all similarities and recommendations.

        Args:
            reference: an `Embedding`, or a fitted module, of the same `dim`.

        Returns:
            A new `Embedding` with the names of this one.

        Raises:
            ValueError: if the dimensions differ, or no name is shared.

        >>> old, new = Embedding("ab", [[1, 0], [0, 1]]), Embedding("ba", [[2, 0], [0, 2]])
        >>> new.align(old)["a"].round(3).tolist()
        [2.0, 0.0]
        """
        reference = getattr(reference, "vectors", reference)
        if reference.dim != self.dim:
            raise ValueError(f"cannot align vectors of dim {self.dim} to dim {reference.dim}")
        rows = torch.from_numpy(reference.names.find(self.names))
        shared_rows = (rows >= 0).nonzero()[:, 0]
        if len(shared_rows) == 0:
            raise ValueError(
                f"reference shares no name with these vectors: it has {reference.names[:3]}, "
                f"and they have {self.names[:3]}"
            )
        has_sentinel = self.halves is not False and has_asymmetry_sentinel(self.tensor)

        def get_rotated_blocks(matrix: Tensor) -> list[Tensor]:
            # Source and target embeddings share one rotation, which skips the sentinel and bias.
            if has_sentinel:
                return [half[:, :-1] for half in split_asymmetric_vectors(matrix)]
            return list(split_asymmetric_vectors(matrix)) if self.halves else [matrix]

        own_vectors, reference_vectors = (
            self.tensor[shared_rows],
            reference.tensor[rows[shared_rows]].to(self.tensor.device),
        )
        matrices = (
            rescale_rows(torch.cat(get_rotated_blocks(vectors)), jointly=True)[0]
            for vectors in (own_vectors, reference_vectors)
        )
        cross_covariance = compute_gram(*matrices)
        left, _, right = torch.linalg.svd(cross_covariance)
        aligned, rotation = self.tensor.clone(), (left @ right).to(self.tensor)
        for block in get_rotated_blocks(aligned):
            block.copy_(block @ rotation)
        return self._replace_rows(self.names, aligned)

    def save(self, path: PathLike, format: str | None = None) -> None:
        """Writes the vectors to `path`, which is replaced atomically.

        Every format stores `purpose` and `halves`.

        Args:
            path: a file, or "-" for standard output. A .gz, .bz2 or .xz suffix compresses it.
            format: "text" (word2vec), "binary" (word2vec, .bin), "npz", "parquet", "csv" or "tsv";
                by default from the suffix, and otherwise "text".

        Raises:
            ValueError: if `format` is unknown, or a value is NaN or infinite.
        """
        write_vectors(
            path,
            self.names,
            self.dim,
            lambda begin, end: self.tensor[begin:end],
            format,
            **self._get_metadata(),
        )


def read_embedding(path: PathLike, format: str | None = None) -> Embedding:
    """Reads a vector file, such as `Embedding.save` or word2vec writes.

    Args:
        path: a file, a pipe, or "-" for standard input.
        format: "text", "binary", "npz", "parquet", "csv" or "tsv"; by default from the suffix, and
            otherwise "text".

    Returns:
        An `Embedding` on the CPU.

    Raises:
        ValueError: if `format` is unknown, or the file is malformed or truncated.

    >>> Embedding(["a"], [[0.5, 2]]).save("vectors.npz")
    >>> read_embedding("vectors.npz")["a"].tolist()
    [0.5, 2.0]
    """
    names, matrix, metadata = read_vectors(path, format)
    vectors = Embedding(names, matrix, **metadata._asdict())
    if metadata == UNKNOWN_METADATA and has_asymmetry_sentinel(
        vectors.tensor
    ):  # link vectors of release 0.3
        vectors.purpose, vectors.halves = "links", True
    return vectors
