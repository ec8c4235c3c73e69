import inspect
from dataclasses import KW_ONLY

import networkx as nx
import pytest
import torch

import graphemb
from graphemb import nn
from graphemb.modules import setting
from graphemb.modules.configurable import Configurable
from tests.support import NO_PROGRESS, make_random_graph

POSITIONAL = {
    nn.Node2vec: "graph path_length num_paths dim p q window",
    nn.DeepWalk: "graph path_length num_paths dim window",
    nn.LINE: "graph dim order negative_ratio",
    nn.SDNE: "graph encoder_layer_list alpha beta nu1 nu2",
    nn.GraphFactorization: "graph dim weight_decay",
    nn.LaplacianEigenmaps: "graph dim",
    nn.TADW: "graph dim lamb",
    nn.AWE: "graphs dim length window",
    nn.AnonymousWalkHistogram: "length num_samples eps delta",
    nn.Readout: "reduce",
}


@pytest.mark.parametrize("cls", POSITIONAL)
def test_released_order_of_arguments_holds(cls):
    parameters = inspect.signature(cls).parameters.values()
    names, expected = (
        [p.name for p in parameters if p.kind != p.KEYWORD_ONLY],
        POSITIONAL[cls].split(),
    )
    assert names[: len(expected)] == expected


class Example(Configurable):
    count: int = setting.integer(2, "a count", 1, 5)
    fraction: setting.Derived[float] = setting.number(None, "a fraction", maximum=1)
    _: KW_ONLY
    tree: str = setting.choice("oak", "a tree", ["oak", "ash"])

    def build(self):
        if self.fraction is None:
            self.resolve_settings(fraction=1 / self.count)


@pytest.mark.parametrize(
    ("args", "kwargs", "message"),
    [
        ((6,), {}, "count can be at most 5"),
        ((None,), {}, "count must be an integer"),
        ((2, -1), {}, "fraction must be"),
        ((), {"tree": "elm"}, "tree must be one of oak, ash"),
        ((2, 1, "oak"), {}, "Example.*too many"),
        ((), {"size": 1}, "Example.*size"),
    ],
)
def test_invalid_settings_are_named(args, kwargs, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Example(*args, **kwargs)


def test_nothing_changes_a_setting_after_the_constructor():
    module = Example(4)
    for change in (lambda: module.resolve_settings(count=1), lambda: delattr(module, "count")):
        with pytest.raises(AttributeError, match="frozen"):
            change()
    with pytest.raises(TypeError):
        module.settings["count"] = 1
    assert module.settings == {"count": 4, "fraction": 0.25, "tree": "oak"}


def test_subclass_adds_changes_and_withdraws_settings():
    class Child(Example):
        count: int = setting.integer(3, "another default")
        depth: int = setting.integer(setting.REQUIRED, "required")
        width: int = setting.integer(1, "one more")
        fraction = 0.5

    assert list(inspect.signature(Child).parameters) == ["depth", "count", "width", "tree"]
    assert Child(7).settings == {"depth": 7, "count": 3, "width": 1, "tree": "oak"}
    assert Example().count == 2


class Undeclared(nn.TrainableModule):
    def __init__(self, graph, target=1.0):
        super().__init__(graphemb.as_graph(graph), target=target)
        self.dim, self.weight = 1, torch.nn.Parameter(torch.empty(self.graph.num_nodes, 1))
        self.reset_parameters()

    def initialize(self):
        self.weight.zero_()

    def embed(self, rows):
        return self.weight if rows is None else self.weight[rows]

    def get_epoch_size(self):
        return 1

    def get_training_defaults(self, fused):
        return graphemb.train.TrainingDefaults(100, 1, 0.1)

    def make_batch(self, span, fused=False):
        return torch.ones(self.graph.num_nodes, 1, device=self.device)

    def loss(self, ones):
        return (ones.T @ (self() - self.target).square()).sum()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_method_with_its_own_constructor_trains_and_is_saved(dtype, tmp_path):
    torch.set_default_dtype(dtype)
    try:
        with torch.inference_mode():
            model = Undeclared(nx.empty_graph(3), target=2.0).fit(seed=0, **NO_PROGRESS)
    finally:
        torch.set_default_dtype(torch.float32)
    assert model.vectors.matrix == pytest.approx(2, abs=0.05)
    model.save(tmp_path / "model")
    loaded = graphemb.load(tmp_path / "model", cls=Undeclared)
    assert (loaded.target, loaded.vectors) == (2, model.vectors)


class Labeled(nn.LabeledModule):
    def initialize(self):
        pass


@pytest.mark.parametrize(
    "labels",
    [{3: [9, 7], "1": 7, "unknown": 5}, [None, 7, float("nan"), {7, 9}, []]],
)
def test_labels_are_joined_by_name_or_by_row(labels, tmp_path):
    Labeled(make_random_graph(5, 0.5), labels).save(tmp_path / "model")
    model = graphemb.load(tmp_path / "model", cls=Labeled)
    assert (model.classes, model.labelled.tolist()) == ([7, 9], [1, 3])
    assert model.targets.tolist() == [[True, False], [True, True]]
    for invalid_labels in ({"unknown": 1}, [1, 2]):
        with pytest.raises(ValueError, match="label"):
            Labeled(model.graph, invalid_labels)


def test_attribute_is_not_a_constructor_argument():
    class Child(Example):
        count: int = setting.attribute(4)
        offsets: torch.Tensor = setting.attribute()

    module = Child()
    module.register_buffer("offsets", torch.ones(1))
    assert list(inspect.signature(Child).parameters) == ["fraction", "tree"]
    assert (module.count, module.fraction, module.offsets.item()) == (4, 0.25, 1)
