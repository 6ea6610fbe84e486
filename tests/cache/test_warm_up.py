import subprocess
import sys

import pytest

from tests.programs.support import EXAMPLES

SCRIPT = """
import sys
import numpy as np
from numba.core.event import install_recorder
from switch_models.cache.requests import Action, make_requests
from switch_models.cache.slots import Shape
from switch_models.cache.table import Table

table = Table(Shape(sets=1, ways=4), sys.argv[1])
with install_recorder("numba:compile") as compilations:
    for action in Action.PASS, Action.ENTER, Action.POLLED, Action.REMOVE:
        table.serve(make_requests(np.arange(20) // 2, action=action))
print(len(compilations.buffer))
"""


@pytest.mark.slow
@pytest.mark.parametrize("policy", ["default", f"{EXAMPLES}/least_used.py:LeastUsed"], ids=["default", "a user's"])
def test_no_request_waits_for_the_compiler(policy):
    """In a new process, since what one table has compiled serves the next."""
    assert subprocess.check_output([sys.executable, "-c", SCRIPT, policy], text=True) == "0\n"
