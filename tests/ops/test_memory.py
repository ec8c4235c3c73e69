import pytest
import torch

from graphemb.ops import memory
from graphemb.ops.memory import empty


def test_memory_is_not_reused_while_a_view_exists():
    def allocate_tensor():
        return empty((2**19,), torch.float32, torch.device("cpu"))

    retained_view = allocate_tensor().fill_(1)[5:10].numpy()
    other_tensors = [allocate_tensor().fill_(2) for _ in range(6)]
    assert len({tensor.data_ptr() for tensor in other_tensors}) == 6
    del other_tensors
    allocate_tensor().fill_(3)
    assert retained_view.tolist() == [1] * 5


@pytest.mark.skipif(not memory._HAS_HUGE_PAGES, reason="only huge pages are kept for reuse")
def test_freed_memory_is_reused():
    arguments = (2**19,), torch.float32, torch.device("cpu")
    memory._free_mappings.clear()
    empty(*arguments).fill_(7)
    # Fresh pages would be zero, even at the same address.
    assert (empty(*arguments) == 7).all()
