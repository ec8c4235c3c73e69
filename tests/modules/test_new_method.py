"""What one file and one line of registration give a method."""

import pytest
import torch

import graphemb
from graphemb import nn
from graphemb.cli import main
from tests.modules.pairwise_logistic import PairwiseLogistic
from tests.nn import test_contract as contract
from tests.support import SMALL_SETTINGS, make_planted_partition


@pytest.fixture(autouse=True)
def register_method(monkeypatch):
    nn.register("pairwise")(PairwiseLogistic)
    monkeypatch.setitem(
        SMALL_SETTINGS, PairwiseLogistic, {"dim": 4}
    )  # as support.py does for the registry


def test_new_method_has_flags_with_help(capsys):
    with pytest.raises(SystemExit):
        main(["embed", "--help"])
    output = " ".join(capsys.readouterr().out.split())
    assert "pairwise: --repulsion X the weight of the negative pairs (1.0)" in output


def test_command_trains_saves_and_resumes_new_method(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    make_planted_partition()[0].save("g.graph")
    command = "embed --method pairwise --input g.graph --output v.npz"
    command += " --save-model m --checkpoint run"
    assert main([*command.split(), "--repulsion", "2"]) == 0
    model = graphemb.load("m")
    assert (type(model), model.settings) == (PairwiseLogistic, {"dim": 16, "negative_weight": 2})
    assert model.vectors == graphemb.read_embedding("v.npz")
    assert main([*command.split(), "--repulsion", "2"]) == 0
    assert "resuming" in capsys.readouterr().err and graphemb.load("m").vectors == model.vectors
    for flags, message in [
        ("", "negative_weight=2.0, not 1.0"),
        ("--repulsion 0", "negative_weight must be"),
    ]:
        assert main([*command.split(), *flags.split()]) == 1 and message in capsys.readouterr().err


def test_new_method_satisfies_the_contract(device, tmp_path, set_thread_count):
    contract.test_untrained_module_has_no_vectors(PairwiseLogistic, tmp_path)
    contract.test_defaults_find_planted_groups(PairwiseLogistic, device)
    contract.test_copies_give_the_same_vectors(PairwiseLogistic, device, tmp_path)
    contract.test_seed_fixes_the_result_bit_for_bit(PairwiseLogistic, device, set_thread_count)
    contract.test_node_without_edges_gets_a_zero_row(PairwiseLogistic, device, tmp_path)
    contract.test_settings_are_frozen(PairwiseLogistic)
    for graph_name in contract.GRAPHS:
        contract.test_any_graph_gives_finite_vectors(PairwiseLogistic, graph_name, device)


def test_solved_method_gets_a_seed_and_shows_its_progress(device, capsys):
    class Noise(nn.SolvedModule):
        def compute(self, task):
            output.extend(task.bar.n for _ in task.track(range(4), until=0.8))
            return torch.rand(self.weight.shape, device=self.device) + task.seed

    output = []
    runs = [
        Noise(make_planted_partition()[0], 2).fit(seed=seed, device=device).vectors
        for seed in (5, 5, 6)
    ]
    assert runs[0] == runs[1] != runs[2] and (runs[0].matrix // 1 == 5).all()
    assert output[:4] == [0, 20, 40, 60] and f"Noise on {device}: 100%" in capsys.readouterr().err
