"""Progress reporting and the loss history."""

import sys
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from tqdm.auto import tqdm


def create_progress_bar(title: str, total: float, initial: float, is_enabled: bool) -> Any:
    return tqdm(
        desc=title,
        total=total,
        initial=initial,
        bar_format="{l_bar}{bar}| {elapsed}<{remaining}{postfix}",
        mininterval=0.1 if sys.stderr and sys.stderr.isatty() else 2,
        disable=not is_enabled,
    )


class History(list[float]):
    """The mean loss of each logging interval of a run, about 100 in total.

    Attributes:
        epochs: the fractional epoch at the end of each interval.

    >>> history = graphemb.nn.Node2vec(nx.karate_club_graph()).fit(progress=False).history
    >>> history[-1] < history[0], history.epochs[-1]
    (True, 1.0)
    """

    def __init__(self, entries: Iterable[tuple[float, float]] = ()) -> None:
        super().__init__()
        self.epochs: list[float] = []
        for epoch, loss in entries:
            self.record(epoch, loss)

    def get_entries(self) -> list[tuple[float, float]]:
        """Return (epoch, loss) pairs."""
        return list(zip(self.epochs, self, strict=True))

    def record(self, epoch: float, loss: float) -> None:
        self.append(loss)
        self.epochs.append(epoch)


@dataclass(frozen=True)
class Progress:
    """The argument of a callback, at the end of each logging interval.

    Attributes:
        model: the module in training.
        epoch: the completed epochs, fractional.
        epochs: the total.
        loss: the mean loss of the interval.
    """

    model: torch.nn.Module = field(repr=False)
    epoch: float
    epochs: int
    loss: float


@dataclass(frozen=True)
class Task:
    """The seed and the progress bar that the trainer passes to a direct solver."""

    seed: int
    bar: Any = field(repr=False)

    def report(self, fraction: float) -> None:
        """Report that `fraction` of the work, from 0 to 1, is complete."""
        self.bar.update(max(0, int(100 * min(1, fraction)) - self.bar.n))

    def track[ItemT](self, items: Collection[ItemT], until: float = 1.0) -> Iterator[ItemT]:
        """Yield `items`, while advancing the progress bar to the fraction `until`."""
        begin = self.bar.n / 100
        for count, item in enumerate(items, 1):
            yield item
            self.report(begin + (until - begin) * count / len(items))
