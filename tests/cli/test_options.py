"""Flag declarations, and the rejection of flags that do not apply."""

import shlex

import pytest

from graphemb.cli import main
from graphemb.cli.options.arguments import Options
from graphemb.cli.options.flags import FlagScope
from graphemb.cli.parser import make_parser


def test_reading_an_option_does_not_make_it_applicable():
    args = make_parser().parse_args(["embed", "--p", "2"])
    options = Options(args, args.groups)
    assert options["p"] == options.get_required("p") == options.select("p", "q")["p"] == 2
    with pytest.raises(ValueError, match="^--p does not apply to this mode$"):
        options.validate_scope(FlagScope("this mode", {"q"}))


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (
            "embed --input x --output v --warm-start m --dim 4",
            "--representation-size does not apply to --warm-start",
        ),
        (
            "embed --input x --output v --unfreeze --p 2 --method line",
            "--p, --unfreeze do not apply",
        ),
        ("embed --input x --output v --checkpoint-interval 5", "node2vec without --checkpoint"),
        ("embed --input x --output v --label-type user", "node2vec without --label-file"),
        ("embed --input x --label-file y --method gcn --splits 2", "--splits does not apply"),
        ("embed-graphs --input x --model m --method wl", "--method does not apply to --model"),
        ("embed-graphs --input x --method wl --epochs 2", "--epochs does not apply"),
        ("embed-graphs --input x --method sum --save-model m", "--save-model does not apply"),
        ("embed-graphs --input x --method awe --walk-length 5", "--walk-length does not apply"),
        ("evaluate link-prediction --input x -k 3", "--k does not apply"),
        ("evaluate retrieval --input x --epochs 2", "--epochs does not apply to retrieval"),
        ("evaluate reconstruction --input x --embedding v --folds 2", "--folds does not apply"),
        ("evaluate --embedding v --label-file y --input x", "--input does not apply"),
        ("recommend --input x --halves", "--halves does not apply to recommend without"),
        ("compare --input x --feature-type user", "compare without --feature-file"),
        ("walks --input x --feature-type user", "--feature-type does not apply to walks\n"),
        ("plot --history m --output p.png --seed 1", "--seed does not apply to --history"),
    ],
)
def test_inapplicable_flag_is_rejected_before_inputs_are_read(
    command, message, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    assert main(command.split()) == 1
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_warm_start_of_direct_solver_rejects_epochs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "edges.txt").write_text("0 1\n1 2\n2 3\n")
    assert main(shlex.split("embed --input edges.txt --method lap --dim 1 --save-model m")) == 0
    assert main(shlex.split("embed --input x --warm-start m --output v --epochs 2")) == 1
    assert "--epochs does not apply to --warm-start" in capsys.readouterr().err
