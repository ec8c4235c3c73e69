"""From a file of ratings to recommendations: python recommend_movies.py [ratings.csv]"""

import sys
from pathlib import Path

import graphemb

path = Path(sys.argv[1] if len(sys.argv) > 1 else "example-ratings.csv")
if (
    len(sys.argv) == 1
):  # each user rates five movies of one genre, given by the last digit of the id
    rows = (
        f"{u},{(u * i // 7) % 20 * 10 + u % 10},{i}\n" for u in range(10, 500) for i in range(1, 6)
    )
    path.write_text("user,movie,rating\n" + "".join(rows))

graph = graphemb.read_graph(path, types=("user", "movie"))
vectors = graphemb.embed(graph, purpose="links")
users = [name for name in graph.names if name.startswith("user:")][:3]
for row in graphemb.recommend(vectors, graph, users, k=3, among="movie").to_pylist():
    print(row["node"], "may like", row["neighbor"])
