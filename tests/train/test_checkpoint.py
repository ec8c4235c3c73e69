import random
import resource
import signal
import subprocess
import sys
import time

import networkx as nx
import pytest
import torch

import graphemb
from graphemb import nn
from graphemb.storage import archive
from tests.support import (
    NO_PROGRESS,
    TRAINABLE_CLASSES,
    make_planted_partition,
    make_random_graph,
    make_small_model,
)

DETERMINISTIC = {"seed": 3, "deterministic": True, "epochs": 6} | NO_PROGRESS


def stop_at(epoch):
    return [lambda progress: progress.epoch >= epoch]


@pytest.mark.parametrize(
    ("make_model", "options"),
    [
        *((lambda cls=cls: make_small_model(cls), {}) for cls in TRAINABLE_CLASSES),
        (lambda: make_small_model(nn.Node2vec), {"optimizer": "adam", "batch_size": 30}),
        (lambda: make_small_model(nn.SDNE, zero_samples=5), {"batch_size": 7}),
        (lambda: nn.AWE([nx.path_graph(4), nx.cycle_graph(5)], dim=4), {}),
    ],
)
def test_resumed_run_equals_an_uninterrupted_run(make_model, options, device, tmp_path):
    options = DETERMINISTIC | options | {"device": device}
    uninterrupted, path = make_model().fit(**options), tmp_path / "run"
    for epoch in (1, 4):
        assert (
            make_model().fit(checkpoint=path, callbacks=stop_at(epoch), **options).vectors
            != uninterrupted.vectors
        )
    for _ in ("resumed", "already finished"):
        resumed = make_model().fit(checkpoint=path, **options)
        assert (resumed.vectors, resumed.history) == (uninterrupted.vectors, uninterrupted.history)


@pytest.mark.parametrize(
    ("settings", "options", "message"),
    [
        ({"graph": make_random_graph(20, 0.3, seed=1)}, {}, "another graph"),
        ({"q": 2}, {}, "q=0.5, not 2"),
        ({}, {"epochs": 7}, "epochs=6, not 7"),
        ({}, {"seed": 4}, "seed=3, not 4"),
        ({}, {"optimizer": "sgd"}, "optimizer=fused"),
        ({}, {"truncate": True}, "truncated"),
    ],
)
def test_foreign_or_damaged_checkpoint_is_rejected_and_kept(settings, options, message, tmp_path):
    path, options = tmp_path / "run", dict(options)
    make_small_model(nn.Node2vec).fit(checkpoint=path, callbacks=stop_at(1), **DETERMINISTIC)
    if options.pop("truncate", False):
        path.write_bytes(path.read_bytes()[:-9])
    before = path.read_bytes()
    with pytest.raises(ValueError, match=message):
        make_small_model(nn.Node2vec, **settings).fit(checkpoint=path, **(DETERMINISTIC | options))
    assert path.read_bytes() == before


def test_full_disk_keeps_the_last_checkpoint(tmp_path):
    path = tmp_path / "run"
    make_small_model(nn.LINE).fit(checkpoint=path, callbacks=stop_at(1), **DETERMINISTIC)
    before, limits = path.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) // 2, limits[1]))
    try:
        with pytest.raises(OSError, match="cannot write"):
            make_small_model(nn.LINE).fit(checkpoint=path, **DETERMINISTIC)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [before]


def read_position(path):
    return archive.read(path, "checkpoint")[0]["position"] if path.exists() else 0


@pytest.mark.slow
def test_repeatedly_killed_run_equals_an_uninterrupted_run(tmp_path):
    graph, path = make_planted_partition()[0], tmp_path / "run"
    graph.save(tmp_path / "g.graph")
    flags = (
        "embed --input g.graph --output v.txt --number-walks 400 --dim 64 --seed 1 --deterministic"
    )
    command = [sys.executable, "-m", "graphemb", *flags.split(), "--bs=500", "--checkpoint=run"]
    rng = random.Random(0)
    for number, status in [(signal.SIGKILL, -9)] * 3 + [
        (signal.SIGTERM, 143),
        (signal.SIGINT, 130),
    ]:
        reached, deadline = read_position(path), time.monotonic() + 120
        with subprocess.Popen(
            [*command, "--checkpoint-interval=0", "--quiet"], cwd=tmp_path
        ) as child:
            while read_position(path) == reached:
                assert child.poll() is None and time.monotonic() < deadline
                time.sleep(0.005)
            time.sleep(rng.random() * 0.05)
            child.send_signal(number)
        assert child.returncode == status and not (tmp_path / "v.txt").exists()
    subprocess.run(command, cwd=tmp_path, check=True)
    uninterrupted = nn.Node2vec(graph, num_paths=400, dim=64).fit(
        seed=1, deterministic=True, batch_size=500, **NO_PROGRESS
    )
    assert graphemb.read_embedding(tmp_path / "v.txt") == uninterrupted.vectors
    assert {file.name for file in tmp_path.iterdir()} == {"g.graph", "run", "v.txt"}


def test_two_runs_cannot_share_a_checkpoint(tmp_path):
    path, errors = tmp_path / "run", []
    (tmp_path / "link").symlink_to(path)

    def start_second_run(progress):
        for name in (path, tmp_path / "link"):
            with pytest.raises(RuntimeError, match="in use by another run") as error:
                make_small_model(nn.LINE).fit(checkpoint=name, **DETERMINISTIC)
            errors.append(error)
        return progress.epoch > 1

    make_small_model(nn.LINE).fit(checkpoint=path, callbacks=[start_second_run], **DETERMINISTIC)
    resumed = make_small_model(nn.LINE).fit(checkpoint=path, **DETERMINISTIC)
    assert (
        len(errors) > 2
        and resumed.vectors == make_small_model(nn.LINE).fit(**DETERMINISTIC).vectors
    )
    assert {file.name for file in tmp_path.iterdir()} == {"run", "link"}


def test_warm_starts_from_different_models_cannot_share_a_checkpoint(tmp_path):
    first, second = (
        make_small_model(nn.LINE, nx.path_graph(9)).fit(seed=seed, **NO_PROGRESS) for seed in (0, 1)
    )
    for _ in range(2):
        first.extend(nx.path_graph(10)).fit(checkpoint=tmp_path / "run", **DETERMINISTIC)
    with pytest.raises(ValueError, match="another start"):
        second.extend(nx.path_graph(10)).fit(checkpoint=tmp_path / "run", **DETERMINISTIC)


def test_stream_is_rejected_as_checkpoint():
    with pytest.raises(ValueError, match="must be a file"):
        make_small_model(nn.LINE).fit(checkpoint="-", **DETERMINISTIC)


def test_run_with_dropout_resumes_within_a_logging_interval(tmp_path):
    class Noisy(nn.SDNE):
        steps_left = -1

        def loss(self, batch):
            self.steps_left -= 1
            if self.steps_left == 0:
                signal.raise_signal(signal.SIGINT)
            return super().loss(batch) * (0.5 + torch.rand((), device=self.device))

    graph, options = make_random_graph(6, 0.5), DETERMINISTIC | {"epochs": 300}
    interrupted = Noisy(graph, [2])
    interrupted.steps_left = 100
    with pytest.raises(KeyboardInterrupt):
        interrupted.fit(checkpoint=tmp_path / "run", **options)
    resumed = Noisy(graph, [2]).fit(checkpoint=tmp_path / "run", **options)
    uninterrupted = Noisy(graph, [2]).fit(**options)
    assert (resumed.vectors, resumed.history) == (uninterrupted.vectors, uninterrupted.history)


def test_checkpoint_of_other_walks_is_rejected(tmp_path):
    nn.Node2vec(nx.path_graph(3), walks=[[0, 1]]).fit(checkpoint=tmp_path / "run", **DETERMINISTIC)
    with pytest.raises(ValueError, match="another data"):
        nn.Node2vec(nx.path_graph(3), walks=[[1, 2]]).fit(
            checkpoint=tmp_path / "run", **DETERMINISTIC
        )
