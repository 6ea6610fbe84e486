"""`flowhelm elephants`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from controller_apps.elephants.live_commands import list_elephants
from controller_apps.elephants.recipes import METHODS, Recipe
from flowhelm.core.errors import InputError
from flowhelm.core.output import AsJson, note, print_json, print_table
from flowhelm.learning.options import Credit, Jobs, Out, Plot, RivalSeeds, Scheduler, Seed, Seeds
from flowhelm.learning.training import Training, require_train_extra


class SplitName(StrEnum):
    RANDOM = "random"
    TIME = "time"


_POLICY_HELP = f"{', '.join(METHODS)}, MODEL.onnx or FILE.py:NAME."
_BYTES_HELP = "An elephant is a flow of more bytes than this."
Files = Annotated[list[Path], typer.Argument(metavar="FILE...", help="Captures, or flows that the agent collected.")]
Recall = Annotated[
    float, typer.Option(min=0, max=1, help="The share of elephants that the default method aims to find.")
]
Epochs = Annotated[int, typer.Option(min=1, help="Of each of Res-AM's networks.")]

elephants = typer.Typer(
    help="Find elephant flows, in a capture or live, and train the models that do.",
    no_args_is_help=True,
    add_completion=False,
)
elephants.command("list")(list_elephants)


@elephants.command()
def predict(
    capture: Annotated[Path, typer.Argument(help="A pcap or pcapng file, compressed or not.")],
    policy: Annotated[str, typer.Option("--policy", "--model", help=_POLICY_HELP)] = "default",
    as_json: AsJson = False,
) -> None:
    """Judge each flow of a capture by its first five packets, as the agent and the controller would."""
    from controller_apps.elephants.policies import Cascade
    from switch_models.flows.classifiers import details_of
    from switch_models.flows.extraction import read_flows
    from switch_models.flows.records import CUT, flow_keys

    cascade = Cascade.find(policy)
    packets = details_of(cascade.fine).packets
    heads, sizes, _ = read_flows(capture, packets)
    order = heads["start"].argsort(kind="stable")
    heads, sizes = heads[order], sizes[order]
    scores = cascade(heads).astype(float)
    starts = (heads["start"] // 1000 / 1e6).tolist()
    flows = zip(
        flow_keys(heads), starts, (scores >= CUT).tolist(), scores.round(4).tolist(), sizes.tolist(), strict=True
    )
    if as_json:
        print_json(
            *(
                {**key._asdict(), "start": start, "elephant": is_elephant, "score": score, "bytes": size}
                for key, start, is_elephant, score, size in flows
            )
        )
    elif len(heads):
        rows = (
            [f"{start:.6f}", key, "elephant" if is_elephant else "mouse", f"{score:.2f}", size]
            for key, start, is_elephant, score, size in flows
        )
        print_table(["start", "flow", "verdict", "score", "bytes"], rows)
    if not len(heads):
        note(f"{capture}: no flow reaches {packets} packets.")


@elephants.command()
def train(
    context: typer.Context,
    files: Files,
    out: Out = Path("elephants.onnx"),
    method: Annotated[str, typer.Option("--method", "--policy", help=f"{', '.join(METHODS)}.")] = Recipe.method,
    threshold: Annotated[int, typer.Option(min=1, help=_BYTES_HELP)] = Recipe.elephant_bytes,
    packets: Annotated[int, typer.Option(min=3, max=5, help="Judge a flow at this packet.")] = Recipe.packets,
    recall: Recall = Recipe.recall,
    epochs: Epochs = Recipe.epochs,
    seed: Seed = Recipe.seed,
    seeds: RivalSeeds = 1,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    credit: Credit = None,
    as_json: AsJson = False,
) -> None:
    """Train on 85% of the connections, and test on the rest. A pre-classifier is written as NAME.pre.onnx."""
    recipe = Recipe(_method(method), seed, threshold, packets, recall, epochs)
    training = Training(context, out, seed, seeds, jobs, scheduler)
    from controller_apps.elephants import datasets, evaluate, reports
    from controller_apps.elephants.policies import Cascade
    from controller_apps.elephants.train import Course
    from switch_models.flows.preclassifier import beside

    credit = credit or ", ".join(file.name for file in files)
    course = Course.of(datasets.load(files, packets), recipe, credit, needs_tuning=seeds > 1)
    if beside(out).name not in training.run(course.fit, course.judge, "MCC"):
        beside(out).unlink(missing_ok=True)  # Or an agent would pair the old one with this model.
    if course.tested.any():
        trials = evaluate.try_stages(Cascade.find(str(out)), *course.labelled(course.tested))
        reports.print_results(evaluate.gather(trials), as_json)


@elephants.command()
def evaluate(
    files: Files,
    policy: Annotated[
        list[str] | None,
        typer.Option("--policy", "--model", help=f"{_POLICY_HELP} Repeat it. Default: the first four."),
    ] = None,
    split: Annotated[
        SplitName | None,
        typer.Option(
            case_sensitive=False, help="Train each method anew on one part of the flows, and test on the other."
        ),
    ] = None,
    threshold: Annotated[int | None, typer.Option(min=1, help=f"{_BYTES_HELP} Default: the first model's.")] = None,
    packets: Annotated[
        list[int] | None, typer.Option(min=3, max=5, help="With --split: judge at this packet. Repeat it. Default: 5.")
    ] = None,
    seeds: Seeds = 1,
    seed: Seed = Recipe.seed,
    recall: Recall = Recipe.recall,
    epochs: Epochs = Recipe.epochs,
    plot: Plot = None,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    as_json: AsJson = False,
) -> None:
    """Print the paper's six metrics for each stage and for both together, beside the baselines."""
    names = list(dict.fromkeys(policy or METHODS))
    if not split and (packets or seeds > 1):
        raise InputError("--packets and --seeds train new models, so they need --split random or --split time")
    from controller_apps.elephants import reports
    from controller_apps.elephants.evaluate import evaluate_methods, evaluate_ready

    if split:
        require_train_extra()
        recipes = [
            Recipe(_method(name), seed + run, threshold or Recipe.elephant_bytes, count, recall, epochs)
            for name in names
            for count in sorted(set(packets or [Recipe.packets]))
            for run in range(seeds)
        ]
        results = evaluate_methods(files, recipes, split.value, jobs, scheduler)
    else:
        results = evaluate_ready(files, names, threshold, jobs, scheduler)
    reports.print_results(results, as_json)
    if plot:
        reports.plot_results(results, plot)


def _method(name: str) -> str:
    if (method := name.strip().lower()) not in METHODS:
        raise InputError(f"there is no method {name!r} to train: choose from {', '.join(METHODS)}")
    return method
