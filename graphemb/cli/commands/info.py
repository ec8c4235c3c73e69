"""`graphemb info`: the build, the devices and the thread count."""

import torch

import graphemb
from graphemb.cli.options.arguments import Options
from graphemb.cli.options.flags import FlagGroup
from graphemb.ops import device as devices


def declare_flags() -> list[FlagGroup]:
    return []


def run_command(_: Options) -> None:
    gpus = [f"cuda:{i} ({torch.cuda.get_device_name(i)})" for i in range(torch.cuda.device_count())]
    unavailable_reason = devices.get_cuda_unavailable_reason()
    fields = {
        "graphemb": graphemb.__version__,
        "torch": torch.__version__,
        "CUDA architectures": " ".join(devices.get_cuda_architectures()) or "none",
        "CUDA": f"not usable: {unavailable_reason}" if unavailable_reason else "usable",
        "devices": ", ".join(["cpu", *gpus]),
        "SIMD": f"{devices.get_simd_path()} (of {', '.join(devices.get_simd_paths())})",
        "threads": torch.get_num_threads(),
    }
    for name, value in fields.items():
        print(f"{name + ':':<20}{value}")
