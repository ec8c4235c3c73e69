"""Available memory under cgroup limits, and errors for optional packages."""

import sys
from types import SimpleNamespace

import psutil
import pytest
import torch

import graphemb
from graphemb import checks, nn

GIB = 2**30
HOST_AVAILABLE_BYTES = 64 * GIB


def write_cgroup_v2(directory, limit, anonymous=0, cache=0, shared=0):
    directory.mkdir(parents=True, exist_ok=True)
    (directory / "memory.max").write_text(f"{limit}\n")
    (directory / "memory.current").write_text(f"{anonymous + cache + shared}\n")
    (directory / "memory.stat").write_text(
        f"anon {anonymous}\nfile {cache + shared}\nshmem {shared}\n"
        f"inactive_file {cache // 2}\nactive_file {cache // 4}\nslab_reclaimable {cache // 4}\n"
    )


@pytest.fixture
def cgroup_root(tmp_path, monkeypatch):
    monkeypatch.setattr(checks, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(checks, "CGROUP_MEMBERSHIP", tmp_path / "membership")
    host_memory = SimpleNamespace(available=HOST_AVAILABLE_BYTES)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: host_memory)
    checks.CGROUP_MEMBERSHIP.write_text("0::/\n")
    return tmp_path


def assert_available_bytes(expected):
    checks.require_memory(expected, torch.device("cpu"), "the table", "lower dim")
    with pytest.raises(MemoryError, match=f"{expected / 1e9:.1f} GB is available"):
        checks.require_memory(expected + 1, torch.device("cpu"), "the table", "lower dim")


def test_other_processes_and_shared_memory_count_but_page_cache_does_not(cgroup_root):
    write_cgroup_v2(cgroup_root, 16 * GIB, anonymous=9 * GIB, cache=4 * GIB, shared=2 * GIB)
    assert_available_bytes(5 * GIB)


@pytest.mark.parametrize("limit", ["max", 1000 * GIB])
def test_host_memory_applies_when_cgroup_limit_is_higher(cgroup_root, limit):
    write_cgroup_v2(cgroup_root, limit, anonymous=GIB)
    assert_available_bytes(HOST_AVAILABLE_BYTES)


def test_host_memory_applies_without_cgroups(cgroup_root):
    checks.CGROUP_MEMBERSHIP.unlink()
    assert_available_bytes(HOST_AVAILABLE_BYTES)


def test_limit_of_ancestor_cgroup_applies(cgroup_root):
    checks.CGROUP_MEMBERSHIP.write_text("0::/job/step/task\n")
    write_cgroup_v2(cgroup_root / "job", 8 * GIB, anonymous=6 * GIB)
    write_cgroup_v2(cgroup_root / "job/step", "max", anonymous=GIB)
    write_cgroup_v2(cgroup_root / "job/step/task", 4 * GIB, anonymous=GIB)
    assert_available_bytes(2 * GIB)


def test_cgroup_v1_mounted_as_root(cgroup_root):
    checks.CGROUP_MEMBERSHIP.write_text("5:cpu,cpuacct:/docker/1f\n4:memory:/docker/1f\n0::/\n")
    (directory := cgroup_root / "memory").mkdir()
    (directory / "memory.limit_in_bytes").write_text(f"{8 * GIB}\n")
    (directory / "memory.usage_in_bytes").write_text(f"{7 * GIB}\n")
    assert_available_bytes(GIB)
    (directory / "memory.stat").write_text(
        f"inactive_file {GIB}\ntotal_inactive_file {GIB}\ntotal_active_file {GIB}\n"
    )
    assert_available_bytes(3 * GIB)


def test_model_is_rejected_in_full_container(cgroup_root):
    graph = graphemb.as_graph([[0], [1]], num_nodes=2**16)
    write_cgroup_v2(cgroup_root, 8 * GIB, cache=8 * GIB)
    assert nn.GraphFactorization(graph, dim=256).dim == 256
    write_cgroup_v2(cgroup_root, 8 * GIB, anonymous=8 * GIB + 1)
    with pytest.raises(MemoryError, match="lower dim"):
        nn.GraphFactorization(graph, dim=256)


def test_missing_optional_package_gives_install_command():
    with pytest.raises(ImportError, match="absent_package is not installed; run: pip install"):
        checks.import_optional_module("absent_package.submodule")


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("import torch; torch.jit.removed_function", "AttributeError: .*removed_function"),
        ("raise OSError('undefined symbol')", "OSError: undefined symbol"),
        ("import absent_dependency", "ModuleNotFoundError: .*absent_dependency"),
    ],
)
def test_broken_optional_package_reports_cause(source, cause, tmp_path, monkeypatch):
    (tmp_path / "torch_sparse.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "torch_sparse", raising=False)
    with pytest.raises(ImportError, match=f"torch_sparse is installed, but .*{cause}.*torch 2.15"):
        graphemb.as_graph([[0], [1]]).to_sparse_tensor()
