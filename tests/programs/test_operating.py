import json
import os
import re
import shutil
import socket
import ssl

import pytest
import trustme
from prometheus_client.parser import text_string_to_metric_families

from flowhelm.core.store import Store
from mininet_scripts.system import wait_until
from tests.programs.support import EXAMPLES, command, free_port, http_request, shake_hands

pytestmark = pytest.mark.slow


@pytest.fixture
def authority(tmp_path):
    authority = trustme.CA()
    own = authority.issue_cert("127.0.0.1")
    own.private_key_pem.write_to_path(tmp_path / "key.pem")
    own.cert_chain_pems[0].write_to_path(tmp_path / "cert.pem")
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    return authority


def test_only_switches_that_the_authority_signed_get_in(launch, tmp_path, authority):
    port = free_port()
    tls = {"key": "key.pem", "certificate": "cert.pem", "authority": "ca.pem"}
    settings = {"apps": ["controller_apps.api"], "listen_port": port, "tls": tls}
    (tmp_path / "config.json").write_text(json.dumps({"controller": settings}))
    controller = launch("--config", tmp_path / "config.json")
    assert f"127.0.0.1:{port}, with mutual TLS" in controller.log()

    def dial(dpid, signer):
        context = ssl.create_default_context(cafile=tmp_path / "ca.pem")
        if signer:
            signer.issue_cert("switch").configure_cert(context)
        return shake_hands(port, dpid, lambda plain: context.wrap_socket(plain, server_hostname="127.0.0.1"))

    for attempt in (lambda: shake_hands(port, 1), lambda: dial(2, None), lambda: dial(3, trustme.CA())):
        with pytest.raises(OSError):
            attempt()
    with socket.create_connection(("127.0.0.1", port)), dial(4, authority):  # A silent peer holds up no other.
        assert wait_until(lambda: controller.api.get("/network")["switches"], 10)
    assert [int(switch["dpid"]) for switch in controller.api.get("/network")["switches"]] == [4]
    assert wait_until(lambda: "disconnected" in controller.log(), 10)
    assert controller.log().count("refused the switch at 127.0.0.1") >= 3 and "Traceback" not in controller.log()


def test_half_of_tls_is_never_taken_for_none(tmp_path, authority):
    assert "needs both" in command("ryu-manager", "--ctl-cert", tmp_path / "cert.pem", status=2).stderr


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("slicng: {policy: nr}", "unknown section 'slicng'"),
        ("controller: {listen_prot: 1}", "under controller: listen_prot: unknown key"),
        ("controller: {topology: gone.yaml}", "gone.yaml: No such file"),
        ("controller: {apps: [controller_apps.slicng]}", "cannot load controller_apps.slicng"),
        ("controller: {tls: {key: key.pem, certificate: cert.pem}}", "tls.authority: Field required"),
        ("controller: {tls: {key: ca.pem, certificate: cert.pem, authority: ca.pem}}", "cannot use the key"),
    ],
)
def test_check_names_the_mistake(tmp_path, authority, text, message):
    (tmp_path / "bad.yaml").write_text(text)
    (line,) = command("flowhelm", "check", tmp_path / "bad.yaml", status=2).stderr.splitlines()
    assert message in line


def test_the_example_config_is_good_from_any_folder(tmp_path):
    assert "is good" in command("flowhelm", "check", EXAMPLES / "flowhelm.yaml", cwd=tmp_path).stdout


def test_metrics_keep_a_users_names_whole(launch, tmp_path):
    name = 'a"b\\c} 1'
    (tmp_path / "net.json").write_text(json.dumps({"switches": {name: {"dpid": 1}, "b": {}}, "links": [[name, "b"]]}))
    controller = launch("--topology", tmp_path / "net.json", "controller_apps.api")
    with shake_hands(controller.port, 1):
        assert wait_until(lambda: controller.api.get("/network")["switches"], 10)
        text = http_request(controller, "/metrics", controller.api.token())[1].decode()
    samples = {family.name: family.samples for family in text_string_to_metric_families(text)}
    assert [(sample.labels, sample.value) for sample in samples["flowhelm_switch_connected"]] == [({"switch": name}, 1)]
    assert samples["process_resident_memory_bytes"][0].value > 0


def test_doctor_names_a_missing_package(tmp_path):
    program = "import shutil, sys; shutil.which = lambda _: None; from flowhelm.cli.main import main; main()"
    report = command("python", "-c", program, "doctor", status=1).stdout
    assert re.search(r"MISSING +ovs-vswitchd +the testbed: sudo apt-get install openvswitch-switch", report)


@pytest.mark.parametrize(("typed", "offer"), [("flowhelm sl", "slices"), ("flowhelm slices add --band", "--bandwidth")])
def test_the_shell_completes_commands_and_options(typed, offer):
    asked = {"_FLOWHELM_COMPLETE": "complete_bash", "COMP_WORDS": typed, "COMP_CWORD": str(typed.count(" "))}
    assert command("flowhelm", env=os.environ | asked).stdout.split() == [offer]


ROUTES = {"slicing": "/slices", "multicast": "/groups", "elephants": "/elephants", "rate_control": "/paced"}


@pytest.mark.parametrize(
    "apps", [*([app] for app in ROUTES), [*reversed(ROUTES), "api", "fabric", "slicing"]], ids="+".join
)
def test_apps_run_alone_and_together_in_any_order(launch, apps):
    controller = launch(*(f"controller_apps.{app}" for app in apps))
    with shake_hands(controller.port, 1):
        assert wait_until(lambda: controller.api.get("/network")["switches"], 10)
        served = {
            app for app, route in ROUTES.items() if http_request(controller, route, controller.api.token())[0] == 200
        }
        assert served == {each["app"] for each in controller.api.get("/decisions")} == ROUTES.keys() & apps
    assert "Traceback" not in controller.log()


def test_a_reload_is_all_or_nothing(launch, tmp_path):
    config = tmp_path / "config.yaml"
    config.write_text("slicing: {policy: nr}")
    api = launch("--config", config, "--set", "slicing.floor_mmtc=25%", "controller_apps.slicing").api
    before = api.get("/admission")
    assert before["policy"] == "nr" and "0.25" in json.dumps(before)
    for text, message in [
        ("slicing: {policy: aar}\nmulticast: {solver: gone.onnx}", "gone.onnx: No such file"),
        ("slicing: {policy: aar}\ncontroller: {api_port: 1}", "controller.api_port takes a restart"),
        ("slicing: {policy: aar", "config.yaml, line 1"),
    ]:
        config.write_text(text)
        assert message in command("flowhelm", "reload", status=2).stderr
        assert api.get("/admission") == before
    config.write_text("slicing: {policy: aar}")
    command("flowhelm", "reload")
    assert api.get("/admission") == before | {"policy": "aar"}


def test_after_a_clean_stop_the_state_file_alone_is_whole(launch, tmp_path):
    controller = launch("controller_apps.api")
    with shake_hands(controller.port, 7):
        assert wait_until(lambda: controller.api.get("/network")["switches"], 10)
        controller.process.terminate()
        assert controller.process.wait(10) == 0
    shutil.copy(tmp_path / "state/flowhelm/state.db", tmp_path)
    assert list(Store(tmp_path / "state.db").read("switches")) == [f"{7:016x}"]


def test_the_controller_does_not_start_over_an_empty_state_file(tmp_path):
    (tmp_path / "state.db").touch()
    options = "--state-dir", tmp_path, "--ofp-tcp-listen-port", free_port()
    error = command("ryu-manager", *options, "controller_apps.fabric", status=2).stderr
    assert f"cannot open {tmp_path}/state.db: it has only 0 bytes" in error


def test_reload_names_the_line_of_a_policy_that_an_edit_broke(launch, tmp_path):
    shutil.copy(EXAMPLES / "short_stays.py", policy := tmp_path / "mine.py")
    (tmp_path / "config.yaml").write_text("slicing: {policy: 'mine.py:ShortStays'}")
    launch("--config", tmp_path / "config.yaml", "controller_apps.slicing").wait_until_listening()
    policy.write_text("\n1 / 0")
    assert "mine.py, line 2" in command("flowhelm", "reload", status=2).stderr
