"""Operations on tall dense blocks, [n, width], and on their small Gram matrices.

Products run in chunks of a fixed size, and small matrices are factorized on one thread, so that
results do not depend on the number of threads. `dense.py` has the differentiable products.
"""

import math
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import reduce

import torch
from torch import Tensor

from graphemb.ops import device as devices
from graphemb.ops.dense import multiply_dense, prefers_dense_kernel
from graphemb.ops.memory import empty
from graphemb.ops.process_state import limit_to_single_thread
from graphemb.ops.sampling import fill_uniform

_CHUNK_ROWS = 256
_PARTITION_ROWS, _MAX_PARTITIONS = 512, 64
_MAX_PARTIAL_SUMS = 2**19
_MIN_SLAB_ROWS = 2**11
_MIN_TALL_ROWS = 2**12
_MAX_HOST_SAMPLE_SIZE = 2**23
# The number of bfloat16 values that are converted to float32 at once. The CPU's fit in its cache.
_SLAB_VALUES = {"cpu": 2**20, "cuda": 2**25}


def limit_to_one_thread(operand: Tensor | None = None) -> AbstractContextManager[object]:
    """Return a context that limits torch to one thread; a no-op if `operand` is on a GPU."""
    return limit_to_single_thread() if operand is None or operand.is_cpu else nullcontext()


def sample_uniform_block(
    row_count: int,
    width: int,
    device: torch.device,
    generator: torch.Generator | None = None,
    dtype: torch.dtype = torch.float32,
) -> Tensor:
    """Sample a [row_count, width] block uniformly from (-1, 1), using the CPU `generator`.

    Blocks of up to `_MAX_HOST_SAMPLE_SIZE` entries are identical on every device.
    """
    if devices.runs_cuda_kernels(device) and row_count * width > _MAX_HOST_SAMPLE_SIZE:
        block = empty((row_count, width), torch.float32, device)
        fill_uniform(block, 1.0, int(torch.randint(2**62, (), generator=generator, device="cpu")))
        return block.to(dtype)
    block = empty((row_count, width), dtype, device)
    # Each int64 sample supplies eight entries.
    random_bytes = torch.empty((row_count * width + 7) // 8, dtype=torch.int64, device="cpu")
    random_bytes = (
        random_bytes.random_(-(2**63), None, generator=generator).to(device).view(torch.int8)
    )
    return block.copy_(random_bytes[: row_count * width].view(row_count, width)).add_(0.5).div_(128)


def _split_chunks(block: Tensor) -> tuple[Tensor, Tensor]:
    """Split `block` into [chunks, chunk rows, width] and the remaining rows."""
    chunk_rows = _CHUNK_ROWS if block.is_cpu else 16 * _CHUNK_ROWS
    # BLAS would split a single chunk among threads, which changes the rounding.
    chunk_count = len(block) // chunk_rows if len(block) >= 2 * chunk_rows else 0
    end = chunk_count * chunk_rows
    return block[:end].unflatten(0, (chunk_count, chunk_rows)), block[end:]


def _iterate_slabs(block: Tensor, row_count: int) -> Iterator[Tensor]:
    """Yield float32 copies of `row_count` rows at a time, in one reused buffer."""
    buffer = empty((min(row_count, len(block)), block.shape[1]), torch.float32, block.device)
    for slab in block.split(row_count):
        yield buffer[: len(slab)].copy_(slab)


def _count_slab_rows(block: Tensor) -> int:
    return max(_MIN_SLAB_ROWS, _SLAB_VALUES[block.device.type] // block.shape[1])


def compute_gram(left: Tensor, right: Tensor) -> Tensor:
    """Compute `left` [n, a].T @ `right` [n, b]. bfloat16 blocks are multiplied in float32.

    Returns:
        float64 [a, b], on the CPU.
    """
    if left.dtype != torch.bfloat16:
        return _multiply_transposed(left, right).cpu()
    row_count = _count_slab_rows(left)
    left_slabs = _iterate_slabs(left, row_count)
    terms: Iterator[Tensor]
    if right is left:
        terms = (_multiply_transposed(slab, slab) for slab in left_slabs)
    else:
        terms = map(_multiply_transposed, left_slabs, _iterate_slabs(right, row_count))
    return reduce(Tensor.add_, terms).cpu()


def _multiply_transposed(left: Tensor, right: Tensor) -> Tensor:
    """Compute `left`.T @ `right` as float64 on the operands' device."""
    if prefers_dense_kernel(left, right, is_tall=len(left) >= _MIN_TALL_ROWS):
        shape = left.shape[1], right.shape[1]
        if shape[0] > shape[1]:  # the kernel's left operand is strided, so keep it narrow
            return _multiply_transposed(right, left).T.contiguous()
        partition_count = min(
            len(left) // _PARTITION_ROWS, _MAX_PARTITIONS, 4 * _MAX_PARTIAL_SUMS // math.prod(shape)
        )
        partial_sums = multiply_dense(
            left.T, right, left.new_empty(max(1, partition_count), *shape)
        )
        with limit_to_one_thread():
            return partial_sums.sum(0).double()
    (left_chunks, left_remainder) = _split_chunks(left)
    (right_chunks, right_remainder) = _split_chunks(right)
    with limit_to_one_thread(left):
        total = (left_remainder.T @ right_remainder).double()
    max_partial_sums = _MAX_PARTIAL_SUMS if left.is_cpu else 16 * _MAX_PARTIAL_SUMS
    batch_count = max(1, len(left_chunks) // max(2, max_partial_sums // max(1, total.numel())))
    for left_batch, right_batch in zip(
        left_chunks.tensor_split(batch_count), right_chunks.tensor_split(batch_count), strict=True
    ):
        partial_sums = torch.bmm(left_batch.mT, right_batch)
        with limit_to_one_thread(left):
            total += partial_sums.sum(0)
    return total


def matmul_tall(block: Tensor, small: Tensor, out: Tensor | None = None) -> Tensor:
    """Compute `block` @ `small`, without gradients.

    Args:
        block: [n, a]. A bfloat16 block is multiplied in float32.
        small: [a, b], of any dtype and on any device.
        out: [n, b]. For a bfloat16 `block`, it may be float32, bfloat16, or `block` itself.
    """
    if out is None:
        out = empty((len(block), small.shape[1]), block.dtype, block.device)
    if block.dtype == torch.bfloat16:
        row_count, small = _count_slab_rows(block), small.to(block.device, torch.float32)
        buffer = empty((min(row_count, len(block)), small.shape[1]), torch.float32, block.device)
        for slab, rows in zip(_iterate_slabs(block, row_count), out.split(row_count), strict=True):
            rows.copy_(
                matmul_tall(slab, small, rows if rows.dtype == slab.dtype else buffer[: len(slab)])
            )
        return out
    small = small.to(block).contiguous()
    if (
        prefers_dense_kernel(block, small, is_tall=len(block) >= _MIN_TALL_ROWS)
        and out.is_contiguous()
    ):
        multiply_dense(block, small, out[None])
        return out
    (chunks, remainder), (out_chunks, out_remainder) = _split_chunks(block), _split_chunks(out)
    torch.bmm(chunks, small.expand(len(chunks), -1, -1), out=out_chunks)
    with limit_to_one_thread(block):
        torch.mm(remainder, small, out=out_remainder)
    return out


def compute_inverse_norms(block: Tensor) -> Tensor:
    """Compute the reciprocal L2 norm of each row, [n, 1]; 0 for a zero row."""
    norms = torch.linalg.vector_norm(block, dim=1, keepdim=True)
    return torch.where(norms > 1e-18, 1 / norms, 0)


def normalize_rows(block: Tensor) -> Tensor:
    """L2-normalize each row in place. A zero row stays zero."""
    return block.mul_(compute_inverse_norms(block))


def compute_column_means(block: Tensor, weights: Tensor) -> Tensor:
    """Compute the mean [width] of the rows of `block` [n, width], weighted by `weights` [n]."""
    weights = weights.to(block.dtype)[:, None]
    total = compute_gram(weights, torch.ones_like(weights))
    return (compute_gram(weights, block)[0] / total[0].clamp(min=1e-300)).to(block)


def fix_signs(vectors: Tensor) -> Tensor:
    """Flip eigenvector columns in place, so that each one's largest-magnitude entry is positive."""
    minima, maxima = vectors.aminmax(dim=0)
    return vectors.mul_(torch.where(maxima >= -minima, 1, -1))


def compute_descending_eigh(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """Compute the eigenvalues, descending, and the eigenvectors of a small symmetric `matrix`."""
    with limit_to_one_thread(matrix):
        values, vectors = torch.linalg.eigh(matrix)
    return values.flip(0), fix_signs(vectors.flip(1))


def compute_whitening(block: Tensor) -> tuple[Tensor, float]:
    """Compute the factor of a shifted Cholesky QR of `block` [n, width].

    Returns:
        float64 [width, width] such that `block` times it has orthonormal columns, and an estimate
        of the remaining error in orthonormality.

    Raises:
        FloatingPointError: if the Gram matrix of `block` is not finite.
    """
    gram = compute_gram(block, block)
    with limit_to_one_thread():
        scale = torch.where(gram.diagonal() > 0, gram.diagonal().rsqrt(), 0)
        gram = (gram * scale * scale[:, None]).fill_diagonal_(1)
        # A diagonal shift above the rounding error makes linearly dependent columns factorizable.
        epsilon = torch.finfo(torch.promote_types(block.dtype, torch.float32)).eps
        shift = epsilon * float(gram.abs().sum(0).max())
        while True:
            factor, error_code = torch.linalg.cholesky_ex(
                gram.fill_diagonal_(1 + shift), upper=True
            )
            if not error_code:
                break
            if not shift < 1:
                raise FloatingPointError(
                    f"the Gram matrix of a block of shape {list(block.shape)} is not finite"
                )
            shift *= 10
        identity = torch.eye(len(gram), dtype=gram.dtype, device=gram.device)
        inverse = torch.linalg.solve_triangular(factor, identity, upper=True)
        return inverse * scale[:, None], shift * float(inverse.square().sum(0).max())


def orthonormalize(block: Tensor, tolerance: float = 1e-5) -> Tensor:
    """Compute an orthonormal basis of the columns, by up to three passes of Cholesky QR.

    Overwrites `block`. Columns beyond its rank may be zero.
    """
    buffer = None
    for _ in range(3):
        matrix, error = compute_whitening(block)
        block, buffer = matmul_tall(block, matrix, buffer), block
        if error <= tolerance:
            break
    return block


def compute_principal_axes(gram: Tensor, rank: int) -> tuple[Tensor, Tensor]:
    """Compute the truncated SVD factors of a float32 block from its `gram` [width, width].

    Returns:
        Singular values [rank] and right singular vectors [width, rank]; zero beyond its rank.
    """
    eigenvalues, axes = compute_descending_eigh(gram)
    is_significant = eigenvalues > 2e-7 * eigenvalues[0]
    padding = 0, rank - len(eigenvalues)
    pad = torch.nn.functional.pad
    return pad((eigenvalues * is_significant).abs().sqrt(), padding), pad(
        axes * is_significant, padding
    )


def compute_powers(values: Tensor, exponent: float) -> Tensor:
    """Compute `values` ** `exponent` for positive values, and 0 for the others.

    Runs on one thread, because torch's rounding depends on how it partitions the tensor.
    """
    with limit_to_one_thread(values):
        return torch.where(values > 0, values**exponent, 0)


def reduce_dimension(block: Tensor, dim: int, power: float = 0.5) -> Tensor:
    """Compute U S^`power`, [n, dim], from the truncated SVD of `block` [n, width]."""
    singular_values, axes = compute_principal_axes(compute_gram(block, block), dim)
    return matmul_tall(block, axes * compute_powers(singular_values, power - 1))
