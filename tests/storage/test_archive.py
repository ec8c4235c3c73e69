import gzip
import os
import subprocess
import sys
import threading
from pathlib import Path

import networkx as nx
import numpy as np
import pytest
import torch

import graphemb
from graphemb import nn
from graphemb.storage import archive
from tests.support import NO_PROGRESS, make_small_model

# In a process of its own, since reading a mapped file that has shrunk is fatal.
OVERWRITE = """
import networkx as nx, graphemb
graph = graphemb.as_graph(nx.cycle_graph(3000))
graph.save("graph")
model = graphemb.nn.DeepWalk(graph, 5, 1, 4).fit()
model.save("model")
opened, loaded = graphemb.Graph.load("graph"), graphemb.load("model")
for name in ("graph", "model"):
    open(name, "wb").close()
assert opened.names == graph.names and opened.targets.equal(graph.targets)
assert loaded.vectors == model.vectors and loaded.get_identity() == model.get_identity()
loaded.fit()
"""


def test_loaded_file_can_be_overwritten(tmp_path):
    subprocess.run([sys.executable, "-c", OVERWRITE], cwd=tmp_path, check=True)


def test_model_loads_from_pipe(tmp_path):
    model = make_small_model(nn.LINE).fit(**NO_PROGRESS)
    os.mkfifo(tmp_path / "pipe")
    threading.Thread(target=model.save, args=[tmp_path / "pipe"], daemon=True).start()
    assert graphemb.load(tmp_path / "pipe").vectors == model.vectors


def write_sample(kind, path):
    """Writes a small file of `kind` and returns a function that opens it."""
    graph = graphemb.as_graph(nx.path_graph(4)).replace(weights=torch.ones(6))
    if kind == "graph":
        graph.save(path)
        return lambda: graphemb.Graph.load(path)
    if kind == "model":
        nn.LINE(graph, dim=2).fit(epochs=1, **NO_PROGRESS).save(path)
        return lambda: graphemb.load(path)
    nn.LINE(graph, dim=2).fit(epochs=1, checkpoint=path, **NO_PROGRESS)
    return lambda: nn.LINE(graph, dim=2).fit(epochs=1, checkpoint=path, **NO_PROGRESS)


@pytest.mark.parametrize("kind", ["graph", "model", "checkpoint"])
def test_bit_flip_error_names_the_file(tmp_path, kind):
    open_file = write_sample(kind, path := tmp_path / f"sample.{kind}")
    content, generator = path.read_bytes(), np.random.default_rng(0)
    for index in generator.permutation(len(content))[:150]:
        damaged = bytearray(content)
        damaged[index] ^= 1 << int(generator.integers(8))
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match=f"sample.{kind}"):
            open_file()


@pytest.mark.parametrize("version", [b"1", b"2"])
def test_changed_version_does_not_disable_the_checksum(tmp_path, version):
    open_file = write_sample("graph", path := tmp_path / "sample.graph")
    path.write_bytes(path.read_bytes().replace(b'version\\": 3', b'version\\": ' + version))
    with pytest.raises(ValueError, match="sample.graph.*checksum"):
        open_file()


@pytest.mark.parametrize(
    ("name", "key"),
    [
        ("0.2.0/directed.graph", b'"targets"'),
        ("0.2.0/directed.graph", b'"weights"'),
        ("0.2.0/directed.graph", b"num_edges"),
        ("0.3.0/line.model", b'"source.offsets"'),
        ("0.3.0/line.model", b'"state.first'),
        ("0.3.0/line.model", b"history"),
    ],
)
def test_changed_key_in_a_file_without_a_checksum_names_the_file(tmp_path, name, key):
    content = (Path(__file__).parents[1] / "fixtures" / name).read_bytes()
    (path := tmp_path / Path(name).name).write_bytes(
        content.replace(key, key[:-2] + b"Z" + key[-1:])
    )
    with pytest.raises(ValueError, match=f"{path.name}.*damaged"):
        (graphemb.load if name.endswith("model") else graphemb.read_graph)(path)


def test_checksum_covers_every_chunk_and_type(tmp_path, monkeypatch):
    monkeypatch.setattr(archive, "_CHUNK_BYTES", 16)
    tensors = {"a": torch.randn(40).bfloat16(), "b": torch.empty(0, 3), "c": torch.tensor(True)}
    archive.write(tmp_path / "file", "graph", {}, tensors)
    torch.testing.assert_close(archive.read(tmp_path / "file", "graph")[1], tensors)
    (tmp_path / "file").write_bytes((tmp_path / "file").read_bytes()[:-3] + b"xx\1")
    with pytest.raises(ValueError, match="checksum"):
        archive.read(tmp_path / "file", "graph")


def test_collection_with_over_100_mb_of_labels_is_saved(tmp_path):
    labels = ["a" * 51_000_000, "b" * 51_000_000]
    graphs = graphemb.as_graphs([nx.path_graph(3), nx.cycle_graph(3)], labels=labels)
    nn.AWE(graphs, dim=2).fit(**NO_PROGRESS).save(tmp_path / "model")
    assert graphemb.load(tmp_path / "model").source.labels == labels


def test_gz_suffix_compresses_and_accepts_uncompressed_files(tmp_path):
    open_file = write_sample("model", path := tmp_path / "sample.model.gz")
    expected = open_file().vectors
    path.write_bytes(gzip.decompress(path.read_bytes()))
    assert open_file().vectors == expected
