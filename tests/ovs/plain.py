"""A user's own Mininet, built through its API with nothing of our testbed's, and `ryu-manager` beside it."""

import os
from itertools import permutations

from mininet.net import Mininet
from mininet.node import OVSSwitch, RemoteController

from mininet_scripts.controller import Controller
from mininet_scripts.emulation import add_cable, deepen_port_buffers, prepare_host, start_open_vswitch
from mininet_scripts.traffic.streams import broadcast_copies, unreached
from tests.programs.support import command


class Plain:
    """Switches s1 to sN, with host hN on port 1 of each, and random MAC addresses."""

    def __init__(self, folder, edges, size=None, apps=(), options=None, settle=True):
        os.environ["FLOWHELM_STATE_DIR"] = str(folder)
        self.controller = Controller(folder, *map(str, apps))
        self.api = self.controller.api
        datapath = start_open_vswitch(folder)
        Mininet.inited = True  # Or it would change the machine's sysctls.
        self.net = Mininet(switch=OVSSwitch, controller=None)
        for n in range(1, 1 + (size or max(map(max, edges)))):
            switch = self.net.addSwitch(f"s{n}", datapath=datapath, **(options or {}).get(n, {}))
            self.net.addLink(self.net.addHost(f"h{n}"), switch)
        self.cables = [add_cable(self.net, f"s{a}", f"s{b}") for a, b in edges]
        self.controller.wait_until_listening()
        self.net.addController("c0", RemoteController, ip="127.0.0.1", port=6653)
        self.net.start()
        deepen_port_buffers()
        for host in self.net.hosts:
            prepare_host(host)
        self.hosts = self.net.hosts
        if settle:
            self.settle()

    def settle(self, links_down=0):
        self.controller.wait_until_settled(len(self.net.switches), len(self.cables) - links_down)

    def assert_connected(self):
        assert unreached(permutations(self.hosts, 2), seconds=5) == set()
        for sender in self.hosts:
            assert set(broadcast_copies(sender, self.hosts, seconds=0.15).values()) == {1}

    def flowhelm(self, line, status=0):
        result = command("flowhelm", *line.split(), status=status)
        return result.stdout + result.stderr


def ends(cable):
    return cable.intf1.name, cable.intf2.name


def pings(source, destination, options=""):
    return " 0% packet loss" in source.cmd(f"ping -c 1 -W 5 {options} {destination}")
