"""The programs in examples/, and the manual's Python and shell blocks, run unmodified."""

import re
import runpy
import shlex
from pathlib import Path

import pytest

from graphemb import cli
from tests.manual_inputs import write_manual_inputs

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]

# Any other command in a shell block fails the test unless it runs graphemb.
SKIPPED_COMMANDS = (
    ["pip", "install"],  # modifies the environment
    ["make"],  # creates an environment, or needs a GPU
    ["python", "-m", "benchmarks"],  # takes minutes
)


def find_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def parse_shell_commands(page):
    """Return the argument lists of the commands in `page`, without `SKIPPED_COMMANDS`."""
    script = "".join(find_code_blocks(page, "(?:sh|console)")).replace("\\\n", " ")
    commands = filter(None, (shlex.split(line, comments=True) for line in script.splitlines()))
    return [
        command
        for command in commands
        if not any(command[: len(prefix)] == prefix for prefix in SKIPPED_COMMANDS)
    ]


def run_shell_command(command):
    """Run `command` in this process. A torchrun command runs as its only rank."""
    match command:
        case ["graphemb", *arguments] | ["torchrun", _, "-m", "graphemb", *arguments]:
            assert cli.main(arguments) == 0, shlex.join(command)
            if "--output" in arguments:
                assert Path(arguments[arguments.index("--output") + 1]).stat().st_size > 0
        case ["torchrun", _, script]:
            assert ROOT / script in ROOT.glob("examples/*.py")  # `test_example_runs` runs it
        case _:
            pytest.fail(f"unknown command in the manual: {shlex.join(command)}")


def select_pages(predicate):
    return [pytest.param(page, id=page.name) for page in PAGES if predicate(page)]


@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_example_runs(example, tmp_path, monkeypatch, capsys):
    if re.search("(?m)^from torch_geometric", example.read_text()):
        pytest.importorskip("torch_geometric")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", [example.name])
    runpy.run_path(str(example), run_name="__main__")
    assert capsys.readouterr().out or list(tmp_path.iterdir())


@pytest.mark.parametrize("page", select_pages(lambda page: find_code_blocks(page, "python")))
def test_python_blocks_run(page, tmp_path, monkeypatch):
    write_manual_inputs(tmp_path)
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for block in find_code_blocks(page, "python"):
        exec(block, namespace)
    assert namespace["model"].is_trained


@pytest.mark.parametrize("page", select_pages(parse_shell_commands))
def test_shell_blocks_run(page, tmp_path, monkeypatch):
    write_manual_inputs(tmp_path, class_size=20)
    monkeypatch.chdir(tmp_path)
    for command in parse_shell_commands(page):
        run_shell_command(command)


def test_relative_links_exist():
    for page in PAGES:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), (page.name, target)
