"""The trainer. It depends on the protocols in `protocol.py`, not on any method."""

from graphemb.train.batch import Batch, Span
from graphemb.train.optimizer import LazyAdam
from graphemb.train.progress import History, Progress, Task
from graphemb.train.protocol import TrainingDefaults
from graphemb.train.trainer import Trainer

__all__ = [
    "Batch",
    "History",
    "LazyAdam",
    "Progress",
    "Span",
    "Task",
    "Trainer",
    "TrainingDefaults",
]
