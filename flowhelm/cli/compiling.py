"""`flowhelm compile`."""

import pkgutil

import typer

from flowhelm.learning.options import Jobs

# The slowest first, so that the processes end together.
WARM_UPS = (
    "controller_apps.multicast.policies:warm_up",
    "switch_models.cache.policies:warm_up",
    "controller_apps.slicing.policies:warm_up",
    "controller_apps.rate_control.policies:warm_up",
    "switch_models.flows.extraction:warm_up",
    "controller_apps.fabric.routing:SEARCH.compile",
)

compile_loops = typer.Typer(add_completion=False)


@compile_loops.command("compile")
def compile_now(jobs: Jobs = None) -> None:
    """Compile the hot loops for this machine now. Otherwise each is compiled at its first use."""
    from flowhelm.learning.sweeps import sweep

    sweep(_warm_up, WARM_UPS, "Compiling, once on this machine", jobs)


def _warm_up(name: str) -> None:
    pkgutil.resolve_name(name)()
