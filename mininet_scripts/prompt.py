"""Mininet's prompt, less the two commands that kill processes by name."""

from mininet.cli import CLI
from mininet.log import output


class Prompt(CLI):
    def do_iperf(self, _line: str) -> None:
        """Use iperf3 on the hosts instead."""
        output("Run `h2 iperf3 -s -D`, and then `h1 iperf3 -c h2`.\n")

    do_iperfudp = do_iperf
