import json
import socket
import urllib.request
from urllib.error import HTTPError

import pytest
import trustme

from mininet_scripts.emulation import ovs_ofctl
from mininet_scripts.sandbox import in_network_namespace
from mininet_scripts.system import run, wait_until
from tests.ovs.plain import Plain
from tests.programs.support import EXAMPLES

pytestmark = pytest.mark.ovs


def rest(path, body=None, **headers):
    request = urllib.request.Request(f"http://127.0.0.1:8080/{path}", body and json.dumps(body).encode(), headers)
    try:
        return json.load(urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request))
    except HTTPError as error:
        return error.code


def test_a_ryu_tutorial_works_as_typed(tmp_path):
    apps = "ryu.app.simple_switch_13", "ryu.app.ofctl_rest", "controller_apps.api", EXAMPLES / "rest_counter.py"
    net = Plain(tmp_path, [(1, 2), (2, 3), (3, 1)], apps=apps)
    net.assert_connected()
    assert "starting controller_apps.fabric in its place" in net.controller.log()
    assert (sorted(rest("stats/switches")), rest("switches/count")) == ([1, 2, 3], 3)

    ovs_ofctl("add-flow", "s1", "table=200,cookie=7,ip,nw_dst=10.9.9.9,actions=output:2")
    assert len(rest("stats/flow/1")["1"]) == len(ovs_ofctl("dump-flows", "s1", "--no-stats").splitlines())
    (rule,) = rest("stats/flow/0x1", {"table_id": 200})["1"]
    assert (rule["cookie"], rule["match"], rule["actions"]) == (
        7,
        {"dl_type": 2048, "nw_dst": "10.9.9.9"},
        ["OUTPUT:2"],
    )
    assert {port["port_no"] for port in rest("stats/port/1")["1"]} == {1, 2, 3, "LOCAL"}
    assert [port["port_no"] for port in rest("stats/port/1/2")["1"]] == [2]
    assert rest("stats/desc/2")["2"]["hw_desc"] == "Open vSwitch"
    for query in ["aggregateflow", "table", "portdesc", "meter", "meterconfig", "meterfeatures", "role"]:
        assert rest(f"stats/{query}/1")["1"], query
    for query in ["group", "groupdesc", "groupfeatures"]:
        assert rest(f"stats/{query}/1")["1"], query
    assert rest("stats/queue/1/ALL/ALL") == {"1": []}

    assert [rest(path) for path in ("stats/flow/9", "stats/flow/x", "stats/queuedesc/1", "x")] == [404, 400, 501, 404]
    assert rest("stats/flowentry/add", {"dpid": 1}) == 405
    for header in ({"Origin": "http://other.test"}, {"Host": "other.test:8080"}, {"Sec-Fetch-Site": "cross-site"}):
        assert rest("stats/switches", **header) == 403


def test_an_apps_own_rules_are_installed_repaired_and_taken_away(tmp_path):
    net = Plain(tmp_path, [(1, 2), (2, 3)], apps=["controller_apps.api", EXAMPLES / "block_telnet.py"])
    h1, h2, h3 = net.hosts
    servers = [
        in_network_namespace(f"/proc/{h3.pid}/ns/net", lambda p=p: socket.create_server(("", p))) for p in (22, 23)
    ]

    def connects(host, server):
        with in_network_namespace(f"/proc/{host.pid}/ns/net", socket.socket) as client:
            client.settimeout(0.5)
            return client.connect_ex((h3.IP(), server.getsockname()[1])) == 0

    net.assert_connected()
    assert [connects(host, server) for host in (h1, h2) for server in servers] == [True, True, True, False]
    assert "(no telnet)" in net.flowhelm("trace h2 h3 --dport 23", status=1)
    ovs_ofctl("del-flows", "s2", "tcp,tp_dst=23")
    assert wait_until(lambda: "no telnet" in net.flowhelm("flows s2"), 10)
    assert not connects(h2, servers[1])
    assert net.controller.log().count("repairing") == 1

    net.controller.kill()
    net.controller = type(net.controller)(tmp_path, "controller_apps.api")
    net.settle()
    assert connects(h2, servers[1])


def test_open_vswitch_connects_with_mutual_tls(tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    for name in ("controller", "switch"):
        authority.issue_cert(name).private_key_and_cert_chain_pem.write_to_path(tmp_path / f"{name}.pem")
    own = tmp_path / "controller.pem"
    flags = "--ctl-privkey", own, "--ctl-cert", own, "--ca-certs", tmp_path / "ca.pem", "controller_apps.api"
    net = Plain(tmp_path, [(1, 2), (2, 3), (3, 1)], apps=flags, settle=False)
    assert wait_until(lambda: "refused the switch" in net.controller.log(), 10)
    run("ovs-vsctl", "set-ssl", tmp_path / "switch.pem", tmp_path / "switch.pem", tmp_path / "ca.pem")
    for switch in net.net.switches:
        run("ovs-vsctl", "set-controller", switch, "ssl:127.0.0.1:6653")
    net.settle()
    net.assert_connected()
    assert all(tables["rules"] for tables in net.api.get("/flows"))
