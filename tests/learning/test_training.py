import json
from pathlib import Path
from typing import Annotated

import pytest
import typer
from typer.testing import CliRunner

from flowhelm.core.errors import InputError
from flowhelm.learning.training import Training

app = typer.Typer()


def fit(attempt):
    attempt.out.write_text(json.dumps({"seed": attempt.seed, "command": attempt.command}))
    attempt.out.with_suffix(".beside").write_text(str(attempt.seed))
    if attempt.seed == 13:
        raise InputError("unlucky")


def nearness_to_five(model):
    return -abs(json.loads(model.read_text())["seed"] - 5)


@app.command()
def train(
    context: typer.Context,
    files: Annotated[list[Path] | None, typer.Argument()] = None,
    out: Path = Path("m.onnx"),
    credit: str | None = None,
    quotas: bool = True,
    seed: int = 0,
    seeds: int = 1,
    jobs: int = 1,
):
    Training(context, out, seed, seeds, jobs, None).run(fit, nearness_to_five, "Nearness")


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), prog_name="train", catch_exceptions=False)


def test_the_best_seeds_files_are_kept_with_the_command_that_makes_them_again(tmp_path):
    out = tmp_path / "my model.onnx"
    said = run(__file__, "--out", out, "--credit", "A/B " * 99, "--no-quotas", "--seed=3", "--seeds=4").stderr
    command = f"train test_training.py --out 'my model.onnx' --credit '{'A/B ' * 99}' --no-quotas --seed 3 --seeds 4"
    assert json.loads(out.read_text()) == {"seed": 5, "command": command}
    assert out.with_suffix(".beside").read_text() == "5"
    assert "-2 with seed 3, -1 with seed 4, 0 with seed 5, -1 with seed 6. Kept seed 5." in said


def test_a_training_that_fails_leaves_the_old_model(tmp_path):
    (out := tmp_path / "m.onnx").write_text("old")
    with pytest.raises(InputError, match="unlucky"):
        run("--out", out, "--seed=12", "--seeds=2")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("name", ["model.bin", "missing/m.onnx", "folder.onnx"])
def test_a_place_that_will_not_do_is_refused_before_training(tmp_path, name):
    (tmp_path / "folder.onnx").mkdir()
    with pytest.raises(InputError, match=name):
        run("--out", tmp_path / name, "--seed=13")
