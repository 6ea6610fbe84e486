"""The two forms of PEARL, by what their networks see."""

from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from flowhelm.learning.models import Model

MODEL_KIND = "multicast trees"
LATENT_SIZE = 5
PAPER_NODES = 10


class Form(NamedTuple):
    name: str
    features: tuple[str, ...]
    scaling: str

    @property
    def shipped_model(self) -> Path:
        return Path(__file__).parents[1] / "models" / f"pearl-{self.name}.onnx"

    @property
    def context_size(self) -> int:
        """Of one step: the state, the chosen node's row, the reward and the next state."""
        return len(self.features) * (2 * (PAPER_NODES if self == PAPER else 1) + 1) + 1


PAPER = Form(
    "paper",
    tuple(f"link_to_node_{column}" for column in range(PAPER_NODES)),
    "An adjacency matrix, with 1 on the diagonal for a node in the tree and -1 for a waiting terminal.",
)
GRAPH = Form(
    "graph",
    (
        "in_tree",
        "waiting",
        "next_to_tree",
        "log_degree",
        "distance_to_tree",
        "excess_of_link",
        "nearest_waiting",
        "second_waiting",
        "third_waiting",
        "least_detour",
        "excess_over_nearest",
        "log_pull",
        "saving",
    ),
    "Costs are in units of the first estimate of the tree's cost for each terminal, and features are cut off at 4.",
)
FORMS = {form.name: form for form in (PAPER, GRAPH)}


def open_model(path: Path) -> tuple["Model", Form]:
    from flowhelm.learning.models import Model  # The other solvers start sooner without onnxruntime.

    form = PAPER if Model(path, MODEL_KIND, None).card.features == PAPER.features else GRAPH
    return Model(path, MODEL_KIND, form.features), form
