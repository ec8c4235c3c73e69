"""Peer equivalents of graphemb's commands. These scripts import neither torch nor graphemb."""

import sys


def write_recommendations(source: str, output: str) -> None:
    """Write ten items for each user of a tab-separated table, by `implicit`'s ALS."""
    import numpy as np
    import pandas as pd
    import scipy.sparse as sp
    from implicit.cpu.als import AlternatingLeastSquares
    from threadpoolctl import threadpool_limits

    table = pd.read_csv(source, sep="\t", header=None)
    (rows, users), (columns, items) = (pd.factorize(table[column]) for column in (0, 1))
    interactions = sp.csr_matrix((np.ones(len(rows), np.float32), (rows, columns)))
    with threadpool_limits(1, "blas"):
        model = AlternatingLeastSquares(128, 60, 20)
        model.fit(interactions, show_progress=False)
        indices, scores = model.recommend(np.arange(len(users)), interactions)
    result_columns = {
        "node": users.repeat(10),
        "neighbor": items[indices.ravel()],
        "score": scores.ravel(),
    }
    pd.DataFrame(result_columns).to_csv(output, index=False)


def write_neighbors(source: str, output: str) -> None:
    """Write the ten nearest neighbors of each vector in word2vec text, by FAISS's flat index."""
    import faiss
    import numpy as np
    import pandas as pd

    table = pd.read_csv(source, sep=" ", skiprows=1, header=None, index_col=0)
    points, names = np.ascontiguousarray(table, np.float32), table.index
    faiss.normalize_L2(points)
    index = faiss.IndexFlatIP(points.shape[1])
    index.add(points)
    scores, indices = (array[:, 1:].ravel() for array in index.search(points, 11))
    result_columns = {"node": names.repeat(10), "neighbor": names[indices], "score": scores}
    pd.DataFrame(result_columns).to_csv(output, index=False)


if __name__ == "__main__":
    {"recommend": write_recommendations, "neighbors": write_neighbors}[sys.argv[1]](*sys.argv[2:])
