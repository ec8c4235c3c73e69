"""What each rank runs in test_distributed.py."""

import atexit
import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist

from graphemb import nn
from graphemb.evaluate import node_classification
from graphemb.train.exchange import TableExchange, average_gradients
from tests.support import make_planted_partition

OPTIONS = {"progress": False, "device": "cpu"}


def all_gather(value):
    values = [None] * dist.get_world_size()
    dist.all_gather_object(values, value)
    return values


def assert_ranks_agree(model):
    first, *others = all_gather(model().detach().cpu())
    assert all(torch.equal(first, other) for other in others)


def check_gradient_averaging():
    rank, world_size = dist.get_rank(), dist.get_world_size()
    dense, sparse, rare, unused = (torch.zeros(99, 2, requires_grad=True) for _ in range(4))
    rows = torch.tensor([rank, 50, 50])
    loss = (rank + 1) * dense.sum() + torch.nn.functional.embedding(rows, sparse, sparse=True).sum()
    (loss + rare.sum() if rank == 0 else loss).backward()
    average_gradients([dense, sparse, rare, unused])
    assert (dense.grad == (world_size + 1) / 2).all() and (rare.grad == 1 / world_size).all()
    assert sparse.grad.indices().tolist() == [[*range(world_size), 50]] and unused.grad is None
    assert sparse.grad.values()[:, 0].tolist() == [1 / world_size] * world_size + [2]


def report_threads():
    """Runs last. A thread of the group that is still there can abort the process."""
    names = [file.read_text() for file in Path("/proc/self/task").glob("*/comm")]
    if any("gloo" in name for name in names):
        print("leaked thread")


def train(graph, labels, device):
    for cls in (nn.Node2vec, nn.DeepWalk, nn.LINE, nn.GraphFactorization, nn.SDNE):
        torch.manual_seed(int(os.environ["RANK"]))
        settings = (
            {"encoder_layer_list": [32, 8], "zero_samples": 99} if cls is nn.SDNE else {"dim": 8}
        )
        model = cls(graph, **settings).fit(**OPTIONS | {"device": device})
        assert_ranks_agree(model)
        assert node_classification(model, labels).micro_f1 > 0.9, cls
    check_gradient_averaging()

    model = torch.nn.parallel.DistributedDataParallel(nn.SDNE(graph, [16, 4]))
    optimizer, nodes = torch.optim.Adam(model.parameters()), []
    for batch in model.module.loader(batch_size=13):
        optimizer.zero_grad()
        model(batch).backward()
        optimizer.step()
        nodes += batch.nodes.tolist()
    assert_ranks_agree(model.module)
    assert sorted(node for part in all_gather(nodes) for node in part) == list(
        range(graph.num_nodes)
    )

    table, rank, world_size = torch.zeros(1000, 4), dist.get_rank(), dist.get_world_size()
    exchange = TableExchange([table])
    table[rank, 0] = table[10, rank] = table[11, 0] = 1
    exchange()
    assert exchange.sent_row_count == world_size + 2
    assert (
        table[:world_size, 0].tolist() == table[10, :world_size].tolist() == [1] * world_size
        and table[11, 0] == 1
    )
    table += 2
    exchange()
    assert exchange.sent_row_count == world_size + 1002 and (table[20:] == 2).all()


def crash_once(graph, _, directory):
    marker, seen = Path(directory) / "crashed", []

    def exit_on_rank_one(progress):
        seen.append(progress.epoch)
        if dist.get_rank() == 1 and progress.epoch > 0.5 and not marker.exists():
            marker.touch()
            os._exit(9)

    options = OPTIONS | {"seed": 0, "deterministic": True}
    checkpoint_options = {
        "checkpoint": Path(directory) / "run",
        "checkpoint_interval": 0,
        "callbacks": [exit_on_rank_one],
    }
    resumed = nn.Node2vec(graph, dim=8).fit(**options, **checkpoint_options)
    assert seen[0] > 0.4 and resumed.vectors == nn.Node2vec(graph, dim=8).fit(**options).vectors


if __name__ == "__main__":
    atexit.register(report_threads)
    globals()[sys.argv[1]](*make_planted_partition(), *sys.argv[2:])
