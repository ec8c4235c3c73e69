"""The peers that run in their own environment, each with its best settings.

`peer_process.py` runs this file as a server. It imports neither torch nor graphemb. Each `prepare_`
function does the untimed setup and returns a `Job`, of which only `run` is timed.
"""

import importlib
import os
import pickle
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import chdir
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np


class Job(NamedTuple):
    run: Callable[[], Any]
    # Converts the result of `run` to what the client receives.
    convert: Callable[[Any], Any] = lambda _: None


def get_thread_count() -> int:
    return int(os.environ["OMP_NUM_THREADS"])


def prepare_import(module: str) -> Job:
    """Raises an ImportError unless `module` is installed."""
    importlib.import_module(module)
    return Job(lambda: None)


def prepare_word2vec(walks: np.ndarray, node_count: int, dim: int, hs: bool) -> Job:
    """One epoch of gensim from a corpus file. The result is the vectors in row order."""
    from gensim.models import Word2Vec

    corpus = tempfile.NamedTemporaryFile("w")  # noqa: SIM115 - lives as long as the job
    corpus.writelines(" ".join(map(str, walk[walk >= 0].tolist())) + "\n" for walk in walks)
    corpus.flush()
    settings = {"sg": 1, "sample": 0, "window": 10, "min_count": 1, "vector_size": dim}
    model = Word2Vec(hs=hs, negative=0 if hs else 5, workers=get_thread_count(), **settings)
    counts = np.bincount(walks[walks >= 0], minlength=node_count)
    names, token_count = [str(node) for node in range(node_count)], int(counts.sum())
    model.build_vocab_from_freq(dict(zip(names, counts.clip(min=1).tolist(), strict=True)))
    return Job(
        lambda: model.train(corpus_file=corpus.name, total_words=token_count, epochs=1),
        lambda _: model.wv[names],
    )


def prepare_word2vec_write(path: str, names: list[str], matrix: np.ndarray) -> Job:
    from gensim.models import KeyedVectors

    vectors = KeyedVectors(matrix.shape[1])
    vectors.add_vectors(names, matrix)
    return Job(partial(vectors.save_word2vec_format, path, binary=path.endswith(".bin")))


def prepare_word2vec_read(path: str, row_limit: int | None = None) -> Job:
    """The result is the names and the matrix."""
    from gensim.models import KeyedVectors

    load = KeyedVectors.load_word2vec_format
    return Job(
        partial(load, path, binary=path.endswith(".bin"), limit=row_limit),
        lambda vectors: (vectors.index_to_key, vectors.vectors),
    )


@cache
def _compile_parallel_walks() -> Any:
    import numba
    from fastnode2vec.graph import _random_walk, _random_walk_weighted

    @numba.njit(parallel=True)
    def run(
        offsets: Any, targets: Any, cumulative: Any, starts: Any, length: int, p: float, q: float
    ) -> Any:
        walks = np.empty((len(starts), length), np.int32)
        for i in numba.prange(len(starts)):
            if len(cumulative):
                walk = _random_walk_weighted(offsets, targets, cumulative, length, p, q, starts[i])
            else:
                walk = _random_walk(offsets, targets, length, p, q, starts[i])
            walks[i, : len(walk)] = walk
        return walks

    return run


def prepare_fastnode2vec(
    adjacency: Any, weighted: bool, starts: np.ndarray, length: int, p: float, q: float
) -> Job:
    from fastnode2vec.graph import _csr_row_cumsum

    offsets, cumulative = adjacency.indptr, np.empty(0)
    if weighted:
        strengths = adjacency.astype(np.float64).sum(1).repeat(np.diff(offsets))
        cumulative = _csr_row_cumsum(offsets, adjacency.data / strengths)
    walk = partial(_compile_parallel_walks(), offsets, adjacency.indices, cumulative)
    walk(starts[:1], length, float(p), float(q))  # compiles for these argument types
    return Job(partial(walk, starts, length, float(p), float(q)))


def prepare_als(interactions: Any, regularization: float, alpha: float) -> Job:
    """`implicit`'s alternating least squares. The result is the user and the item factors."""
    import scipy.sparse as sp
    from implicit.cpu.als import AlternatingLeastSquares
    from threadpoolctl import threadpool_limits

    matrix = sp.csr_matrix(interactions)

    def run() -> Any:
        with threadpool_limits(1, "blas"):
            model = AlternatingLeastSquares(
                128, regularization, alpha, num_threads=get_thread_count(), random_state=0
            )
            model.fit(matrix, show_progress=False)
        return model

    return Job(run, lambda model: (model.user_factors, model.item_factors))


def prepare_ensmallen_read(path: str) -> Job:
    from ensmallen import Graph

    columns = {"sources_column_number": 0, "destinations_column_number": 1}
    options = {"edge_list_separator": "\t", "edge_list_header": False, "verbose": False}
    return Job(partial(Graph.from_csv, edge_path=path, directed=False, **columns, **options))


def prepare_grakel(graphs: list[Any], rounds: int) -> Job:
    """Weisfeiler-Lehman colors and their counts alone: `fit` computes no kernel matrix."""
    from grakel import WeisfeilerLehman

    return Job(lambda: WeisfeilerLehman(n_iter=rounds).fit(graphs))


def prepare_grakel_from_archive(archive_path: str, dataset_name: str, rounds: int) -> Job:
    from grakel.datasets.base import read_data

    def run() -> Any:
        # `read_data` looks only in the working directory.
        with tempfile.TemporaryDirectory() as directory, chdir(directory):
            shutil.unpack_archive(archive_path)
            return prepare_grakel(read_data(dataset_name).data, rounds).run()

    return Job(run)


def prepare_cleora(
    edges: np.ndarray, node_count: int, dim: int, netmf: bool, options: dict[str, Any]
) -> Job:
    """pycleora's `embed` or NetMF on [count, 2] edges. The result is the vectors in row order."""
    from pycleora import SparseMatrix, algorithms, embed

    lines = (f"{source} {target}" for source, target in edges.tolist())
    matrix = SparseMatrix.from_iterator(lines, "complex::reflexive::node")
    method = algorithms.embed_netmf if netmf else partial(embed, num_workers=get_thread_count())

    def reorder_rows(vectors: np.ndarray) -> np.ndarray:
        ordered = np.zeros((node_count, dim), np.float32)
        ordered[np.array(matrix.entity_ids, int)] = vectors
        return ordered

    return Job(partial(method, matrix, dim, **options), reorder_rows)


def prepare_nodevectors_prone(adjacency: Any, dim: int) -> Job:
    import scipy.sparse as sp
    from nodevectors import ProNE

    return Job(partial(ProNE(dim, verbose=False).fit_transform, sp.csr_matrix(adjacency)), np.array)


def prepare_karateclub_netmf(adjacency: Any, dim: int) -> Job:
    from karateclub import NetMF
    from networkx import from_scipy_sparse_array

    model, network = NetMF(dim, order=10), from_scipy_sparse_array(adjacency)
    return Job(partial(model.fit, network), lambda _: model.get_embedding())


def serve_requests() -> None:
    """Answers pickled `(job_id, setup, released_ids)` requests until standard input ends.

    With a `setup` of `(function name, arguments)`, it prepares the job and replies None, or the
    message of an ImportError. Otherwise it runs the job and replies `(seconds, result)`.
    """
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # peers may print
    jobs: dict[int, Job] = {}
    requests = os.fdopen(sys.stdin.fileno(), "rb", closefd=False)
    while requests.peek(1):
        job_id, setup, released_ids = pickle.load(requests)
        for released_id in released_ids:
            jobs.pop(released_id, None)
        reply: Any = None
        if setup:
            try:
                jobs[job_id] = globals()[setup[0]](*setup[1])
            except ImportError as error:
                reply = str(error)
        else:
            start = time.perf_counter()
            reply = jobs[job_id].run()
            reply = time.perf_counter() - start, jobs[job_id].convert(reply)
        pickle.dump(reply, replies)
        replies.flush()


if __name__ == "__main__":
    serve_requests()
