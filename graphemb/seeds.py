"""Seeds for the native generators."""

import hashlib

import torch

from graphemb import checks


def resolve_seed(seed: int | None) -> int:
    """Validate `seed` and reduce it to [0, 2**63); for None, draw one from torch's generator."""
    if seed is None:
        return int(torch.randint(2**62, (), device="cpu"))
    return checks.validate_integer("seed", seed, -(2**63), 2**64 - 1) % 2**63


def derive_seed(seed: int, *purpose: str | int) -> int:
    """Hash `seed` and `purpose` into an independent seed in [0, 2**63)."""
    digest = hashlib.blake2b(repr((seed, *purpose)).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little") >> 1
