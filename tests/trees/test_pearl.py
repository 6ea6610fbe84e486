import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from hypothesis import given, settings

import controller_apps.multicast.pearl.environment  # noqa: F401
from controller_apps.multicast.evaluate import compare
from controller_apps.multicast.pearl.episodes import Episode, Task
from controller_apps.multicast.pearl.forms import FORMS, GRAPH, LATENT_SIZE, PAPER, open_model
from controller_apps.multicast.pearl.solver import Pearl
from controller_apps.multicast.pearl.tasks import paper_problem
from controller_apps.multicast.policies import SOLVERS, load, solve
from controller_apps.multicast.steiner.problem import Problem, verify
from flowhelm.core.errors import InputError, RefusedError
from tests.programs.commands import run
from tests.trees.problems import problems, random_problem

both_forms = pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)


@pytest.mark.slow
@both_forms
@settings(max_examples=30)
@given(problem=problems())
def test_any_allowed_actions_grow_a_tree(form, problem):
    episode = Episode(Task(problem, form))
    while not episode.is_done:
        assert episode.state.shape[1] == len(form.features) and np.isfinite(episode.state).all()
        episode.step(np.flatnonzero(episode.allowed)[-1])
    assert len(verify(problem, episode.edges).hops) == len(episode.context)


def test_a_cheaper_tree_earns_more_by_just_the_difference():
    task = Task(Problem.of(4, [(0, 3), (1, 3), (2, 3), (0, 1), (1, 2)], [3, 3, 3, 5, 5], 0, [1, 2]), GRAPH)
    star, chain = (sum(map(Episode(task).step, actions)) for actions in ([3, 1, 2], [1, 2]))
    assert (star, chain) == pytest.approx(((10 - 9) / 5, 0))


@both_forms
def test_the_posterior_is_a_product_of_gaussians(form):
    (model, _), task = open_model(form.shipped_model), Task(paper_problem(np.random.default_rng(1)), form)
    steps = np.random.default_rng(0).normal(size=(1, 2, form.context_size)).astype(np.float32)
    rest = Episode(task).state[None], np.zeros((1, LATENT_SIZE), np.float32), *(part[None] for part in task.links)
    prior, one, other, both = (model(steps, np.float32([on]), *rest)[1:] for on in ([0, 0], [1, 0], [0, 1], [1, 1]))
    assert (prior[0] == 0).all() and (prior[1] == 1).all()
    assert 1 / both[1] == pytest.approx(1 / one[1] + 1 / other[1] - 1, rel=1e-4)
    assert both[0] / both[1] == pytest.approx(one[0] / one[1] + other[0] / other[1], rel=1e-3, abs=1e-5)


@pytest.mark.slow
def test_the_shipped_models_come_within_one_percent_in_the_papers_sparsest_setting():
    records = {r["solver"]: r for r in compare(["30%"], ["spt", "pearl-paper", "pearl"], 60, 0, 1, None)}
    assert records["spt"]["gap"] > 0.02
    for name in ("pearl-paper", "pearl"):
        assert 0 <= records[name]["gap"] < 0.01
    # An actor that has collapsed onto one row would pass the above by sampling.
    assert records["pearl-paper"]["gap_before_context"] < records["pearl-paper"]["gap_of_first_row"] / 2


@pytest.mark.slow
def test_the_graph_form_beats_fast_on_larger_graphs_than_it_trained_on():
    large = [random_problem(seed, nodes=80, edges=160, terminals=16) for seed in range(10)]
    pearl, fast = (sum(solve(problem, load(name), 60).cost for problem in large) for name in ("pearl", "fast"))
    assert pearl < fast
    with pytest.raises(RefusedError, match="10 nodes at most"):
        solve(large[0], load("pearl-paper"), 1)


@pytest.mark.slow
@both_forms
def test_training_repeats_itself_and_its_model_solves(form, tmp_path, monkeypatch):
    monkeypatch.setattr("controller_apps.multicast.train._TUNING_PROBLEMS", 3)
    out, options = tmp_path / "mine.onnx", f"--form {form.name} --iterations 1 --seed 7 --seeds 2"
    contents = set()
    for _ in range(2 if form == PAPER else 1):
        run("multicast", "train", *options.split(), "--jobs=1", "--out", out)
        contents.add(out.read_bytes())
    assert len(contents) == 1
    assert open_model(out)[0].card.command == f"flowhelm multicast train --out mine.onnx {options}"
    assert Pearl(out).form == form
    assert len(solve(random_problem(0, 9, 14, 4), load(str(out)), 60).hops) >= 3


def test_messages_are_the_same_in_training_and_in_use():
    import torch

    from controller_apps.multicast.pearl.networks import body

    network, task = body(GRAPH, is_critic=False), Task(random_problem(0, 20, 40, 5), GRAPH)
    state, *links = (torch.from_numpy(part[None]) for part in (Episode(task).state, *task.links))
    inputs = state, torch.ones(1, LATENT_SIZE), *links
    assert torch.allclose(network.train()(*inputs), network.eval()(*inputs), atol=1e-5)


def test_a_file_that_is_no_model_is_refused_at_once(tmp_path):
    (tmp_path / "a.onnx").write_text("hello")
    with pytest.raises(InputError, match="not an ONNX model"):
        SOLVERS.checked(str(tmp_path / "a.onnx"))


def test_the_environment_passes_gymnasiums_checker_and_ends():
    environment = gymnasium.make("flowhelm/Multicast-v0", setting="30%").unwrapped
    check_env(environment)
    state, _ = environment.reset(seed=3)
    assert (np.diag(state) == 1).sum() == 1
    assert environment.step(int(environment.action_masks().argmin()))[1] == -1
    for _ in range(9):
        state, _, is_done, *_ = environment.step(int(environment.action_masks().argmax()))
        if is_done:
            break
    assert is_done and (np.diag(state) >= 0).all()
