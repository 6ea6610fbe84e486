import json
import stat
import subprocess
import sys

import pytest

from flowhelm.core.errors import InputError
from tests.programs.support import command, http_request

pytestmark = pytest.mark.slow


def test_every_route_needs_the_token_which_is_private_and_lasts(launch, tmp_path):
    controller = launch("controller_apps.slicing")
    file = tmp_path / "state/flowhelm/token"
    token = file.read_text().strip()
    assert stat.S_IMODE(file.stat().st_mode) == 0o600 and len(token) > 40
    paths = json.loads(http_request(controller, "/openapi.json")[1])["paths"]
    assert {"/network", "/flows", "/trace", "/slices", "/slices/{name}", "/nodes"} <= set(paths)
    for path, methods in paths.items():
        for method in map(str.upper, methods):
            assert [http_request(controller, path, wrong, method=method)[0] for wrong in (None, "wröng")] == [401, 401]
    assert http_request(controller, "/slices", body="{}")[0] == 401
    assert http_request(controller, "/docs")[0] == 200
    assert http_request(controller, "/slices", token, " " * 300_000)[0] == 413
    controller.kill()
    assert http_request(launch("controller_apps.slicing"), "/slices", token) == (200, b"[]")


def test_a_bad_request_names_its_field(launch):
    api = launch("controller_apps.slicing").api
    upf = {"kind": "upf", "cpu": 1}
    for change, message in [
        ({"type": "fast"}, "type: Input should be 'embb', 'urllc' or 'mmtc'"),
        ({"bandwith": "1Mbit"}, "bandwith: unknown key"),
        ({"bandwidth": "10"}, "bandwidth: '10' is not a rate"),
        ({"duration": "0s"}, "duration: Input should be greater than 0"),
        ({"duration": float("nan")}, "duration: "),
        ({"name": "a/b"}, "name: "),
        ({"endpoints": ["h1"]}, "endpoints.1: Field required"),
        ({"endpoints": ["h1", "web"]}, "there is no host 'web'"),
        ({"snssai": {"sst": 2}}, "snssai.sst 2 means urllc"),
        ({"snssai": {"sd": "12"}}, "snssai.sd: "),
        ({"graph": {"functions": {}}}, "exactly one upf"),
        ({"graph": {"functions": {"u": upf, "b": upf | {"backup_of": "b"}}}}, "functions.b.backup_of"),
        (
            {"graph": {"functions": {"u": upf}, "links": [{"ends": ["u", "x"], "bandwidth": "1Mbit"}]}},
            "no function 'x'",
        ),
        ({}, r"host h1 \(10.0.0.1\) does not answer"),
    ]:
        with pytest.raises(InputError, match=message):
            api.request("POST", "/slices", {"type": "embb", "endpoints": ["h1", "h2"]} | change)


def test_the_commands_find_the_controller_or_say_how_to_start_it(launch):
    assert "start `ryu-manager" in command("flowhelm", "slices", "list", status=2).stderr
    controller = launch("controller_apps.api")
    assert "controller_apps.slicing" in command("flowhelm", "slices", "list", status=2).stderr
    controller.kill()
    launch("controller_apps.slicing")
    assert command("flowhelm", "slices", "list", "--json").stdout == ""
    assert command("flowhelm", "slices", "show", "a b?", status=2).stderr == "flowhelm: there is no slice 'a b?'\n"
    assert "no switch 's9'" in command("flowhelm", "flows", "s9", status=2).stderr


def test_bad_usage_exits_2():
    assert "no scene 'nope'" in command("flowhelm", "testbed", "run", "nope", status=2).stderr
    assert "even" in command("flowhelm", "testbed", "run", "--topology", "fattree:3", status=2).stderr
    assert "two hosts" in command("flowhelm", "slices", "add", "embb", "h1", status=2).stderr
    assert "slices" in command("flowhelm", "slice", status=2).stderr


def test_a_usage_error_takes_two_lines():
    assert command("flowhelm", "trace", "h1", "h2", "--sprot", "1", status=2).stderr.splitlines() == [
        "flowhelm trace: No such option: --sprot (Possible options: --dport, --proto, --sport)",
        "Try --help.",
    ]
    assert "Commands:" in command("flowhelm", "slices", status=2).stderr


def test_asking_the_controller_imports_nothing_heavy():
    program = "import sys; from flowhelm.cli.main import *; [*map(load_command, COMMANDS)]; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert {"os_ken", "networkx", "fastapi", "pydantic", "mininet", "numpy", "rich"}.isdisjoint(loaded.split())
