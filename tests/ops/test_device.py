import runpy
from pathlib import Path

import pytest
import torch

from graphemb.ops import device as devices


@pytest.mark.parametrize("has_gpu", [False, True])
def test_auto_device_warns_once_when_it_skips_unusable_gpu(has_gpu, monkeypatch, caplog):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: has_gpu)
    monkeypatch.setattr(devices, "get_cuda_unavailable_reason", lambda _: "update the driver")
    devices._warn_about_cpu_fallback.cache_clear()
    assert [devices.resolve_device("auto").type for _ in range(2)] == ["cpu"] * 2
    assert caplog.text.count("update the driver") == (1 if has_gpu else 0)


@pytest.mark.parametrize(
    ("known_codes", "expected"),
    [
        ("sm_70 sm_75 sm_80 sm_86", "75-real;80-real;86"),
        ("sm_80 sm_90 sm_100", "80-real;90-real;100"),
        ("sm_80 sm_90 sm_103", "80-real;90"),
    ],
)
def test_build_selects_only_architectures_that_nvcc_supports(
    known_codes, expected, tmp_path, monkeypatch
):
    pytest.importorskip("setuptools")
    monkeypatch.delenv("TORCH_CUDA_ARCH_LIST", raising=False)
    nvcc = tmp_path / "nvcc"
    nvcc.write_text(f"#!/bin/sh\necho {known_codes}\n")
    nvcc.chmod(0o755)
    setup = runpy.run_path(str(Path(__file__).parents[2] / "setup.py"))
    assert setup["get_cuda_architectures"](str(nvcc)) == expected
