"""The base class of the supervised methods."""

import logging
from typing import Any

import torch

from graphemb.io import normalize_labels
from graphemb.modules import setting
from graphemb.modules.trainable import TrainableModule


class LabeledModule(TrainableModule):
    """A module whose second argument is `labels`. A subclass's `build` calls this one's first.

    Attributes:
        classes: the unique labels, sorted.
        labelled: int64, the rows that have at least one label.
        targets: bool, [len(labelled), len(classes)].

    >>> class Lookup(LabeledModule):
    ...     def initialize(self): pass
    >>> model = Lookup(nx.path_graph(3), {"2": "oak", "0": "ash"})
    >>> model.classes, model.labelled.tolist()
    (['ash', 'oak'], [0, 2])
    """

    labels: Any = setting.required(
        "a label or a list of them (None where unknown), by node name or for each node in order; "
        "or a 0/1 matrix [nodes, classes]",
        lambda name, labels: normalize_labels(labels, name),
    )

    def build(self) -> None:
        labels, names = self.labels, self.graph.names
        if isinstance(labels, list):
            if len(labels) != len(names):
                raise ValueError(f"labels has {len(labels)} entries for {len(names)} nodes")
            labels = dict(zip(names, labels, strict=True))
        rows = names.find(labels).tolist()
        labeled_rows = sorted(
            (r, v) for r, v in zip(rows, labels.values(), strict=True) if r >= 0 and v
        )
        if not labeled_rows:
            raise ValueError("no node of the graph has a label; labels are matched by name")
        if unknown_count := rows.count(-1):
            logging.getLogger("graphemb").warning("%d labeled names are not nodes", unknown_count)
        self.resolve_settings(labels={names[row]: values for row, values in labeled_rows})
        unique_labels = {label for _, values in labeled_rows for label in values}
        self.classes = sorted(unique_labels, key=lambda label: (isinstance(label, str), label))
        class_indices = {label: index for index, label in enumerate(self.classes)}
        entries = [
            (index, class_indices[label])
            for index, (_, values) in enumerate(labeled_rows)
            for label in values
        ]
        self.labelled = torch.tensor([row for row, _ in labeled_rows], device=self.device)
        self.targets = torch.zeros(
            len(labeled_rows), len(class_indices), dtype=torch.bool, device=self.device
        )
        self.targets[tuple(torch.tensor(entries, device=self.device).T)] = True

    def _get_vector_attributes(self) -> dict[str, Any]:
        training_names = self.names.take(self.names.find(self.labels))
        supervision = {"is_supervised": True, "training_names": training_names}
        return super()._get_vector_attributes() | supervision
