"""The memory checks of graph construction and of `embed_graphs` against the measured peak."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

PROGRAM = """
import ctypes, json, re, torch, graphemb
from pathlib import Path
from benchmarks.suites.whole_graphs import generate_small_graphs
from graphemb import checks
from graphemb.ops import memory

def read_status(key):
    return 1024 * int(re.search(key + r":\\s*(\\d+)", Path("/proc/self/status").read_text())[1])

def measure_ratio(function):
    requests = []
    checks.require_memory = lambda needed, *_: requests.append(needed)
    memory._free_mappings.clear()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = read_status("VmRSS")
    function()
    return max(requests) / (read_status("VmHWM") - before)

torch.set_num_threads(1)
torch.manual_seed(0)
graphemb.embed_graphs(generate_small_graphs(3), device="cpu")
index, weights = torch.randint(300_000, (2, 5_000_000)), torch.rand(5_000_000) + 0.1
ratios = {"weighted graph": measure_ratio(lambda: graphemb.as_graph(index, weights))}
graphs = generate_small_graphs(2000, 100)
ratios["embed_graphs"] = measure_ratio(lambda: graphemb.embed_graphs(graphs, device="cpu"))
print(json.dumps(ratios))
"""


@pytest.mark.skipif(not Path("/proc/self/clear_refs").exists(), reason="needs Linux's peak counter")
def test_estimates_are_within_30_percent_of_the_peak():
    output = subprocess.check_output([sys.executable, "-c", PROGRAM], cwd=Path(__file__).parents[2])
    ratios = json.loads(output)
    assert ratios == dict.fromkeys(ratios, pytest.approx(1, abs=0.3))
