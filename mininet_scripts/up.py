"""What `flowhelm testbed up` does: a network that stays, with the user's own apps and settings."""

import os
import re
import signal
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from mininet.log import setLogLevel

from flowhelm.core.errors import InputError, SetupError
from flowhelm.core.output import note
from flowhelm.core.settings import API_SOCKET, TOKEN_FILE
from mininet_scripts import registry
from mininet_scripts.agents import Agents
from mininet_scripts.kernels import Kernel
from mininet_scripts.prompt import Prompt
from mininet_scripts.sandbox import fork, run_sandboxed
from mininet_scripts.testbed import Testbed
from topologies.model import Topology

_LOGS = "controller.log", "agent.log", "ovs-vswitchd.log"


class Setup(NamedTuple):
    topology: Topology
    capacity: int  # For each link that the topology gives none.
    controller_arguments: Sequence[str]
    agent_options: Sequence[str] | None  # None runs no agent.
    keep: Path | None  # The folder for the logs and the last flow tables.


def stay_up(setup: Setup, kernel: Kernel) -> int:
    with registry.testbed_folder() as folder:
        inner = folder / registry.GUEST_FOLDER if kernel is Kernel.GUEST else folder
        inner.mkdir(exist_ok=True)
        if setup.keep:
            _log_to(setup.keep, inner)
        is_interactive = sys.stdin.isatty() and (kernel is Kernel.HOST or sys.stdout.isatty())
        serve = partial(_serve, setup, folder, inner, is_interactive)
        pid_file, is_graceful = inner / registry.PID_FILE, bool(setup.keep)
        if kernel is Kernel.HOST:
            return run_sandboxed(serve, pid_file, is_interactive, is_graceful)
        from mininet_scripts.guest.machine import boot

        # A socket that the guest binds is dead on this side, so ours has a folder apart.
        (folder / TOKEN_FILE).symlink_to(inner / TOKEN_FILE)
        note("Booting the guest kernel ...")
        with boot(folder, {folder / API_SOCKET: inner / API_SOCKET}) as guest:
            return guest.run_sandboxed(
                serve, with_input=True, pid_file=pid_file, keep_ctrl_c=is_interactive, is_graceful=is_graceful
            )


def stay_up_detached(setup: Setup, kernel: Kernel) -> int:
    """Returns once the testbed is up, and prints its ID, or else once it has failed."""

    def in_background() -> int:
        os.setsid()
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        for descriptor in (1, 2):
            os.dup2(messages.fileno(), descriptor)
        return stay_up(setup, kernel)

    with tempfile.NamedTemporaryFile("ab") as messages, Path(messages.name).open(errors="replace") as unread:
        pid = fork(in_background, dies_with_parent=False)
        try:
            said = ""
            while not (is_up := re.search(r"(?m)^Testbed (\w+) is up.*\n.*\n", said)):
                time.sleep(0.05)
                ended, status = os.waitpid(pid, os.WNOHANG)
                print(news := unread.read(), end="", file=sys.stderr, flush=True)
                said += news
                if ended:
                    return os.waitstatus_to_exitcode(status) or SetupError.exit_status
        except KeyboardInterrupt:
            os.kill(pid, signal.SIGTERM)
            raise
    note("`flowhelm testbed down` ends it.")
    print(is_up[1])
    return 0


def _log_to(keep: Path, folder: Path) -> None:
    """The logs are written there as they grow, so that not even kill -9 loses them. Earlier ones are added to."""
    try:
        keep.mkdir(parents=True, exist_ok=True)
        for name in _LOGS:
            (keep / name).touch()
            (folder / name).symlink_to(keep.absolute() / name)
    except OSError as error:
        raise InputError(f"--keep: cannot write to {error.filename}: {error.strerror}") from None


def _serve(setup: Setup, folder: Path, inner: Path, is_interactive: bool) -> int:
    topology = setup.topology
    note(f"Starting {len(topology.switches)} switches and {len(topology.attached_hosts)} hosts ...")
    testbed = Testbed(topology, inner, setup.capacity, arguments=setup.controller_arguments, is_impaired=True)
    if setup.agent_options is not None and testbed.runs("elephants"):
        Agents(testbed.controller, *setup.agent_options).start()
    elif setup.agent_options:
        raise InputError("the agent's options need the app that it reports to: add --app controller_apps.elephants")
    try:
        registry.announce(folder, testbed.namespaces())
        first, last = testbed.net.hosts[0], testbed.net.hosts[-1]
        dashboard = "`flowhelm dashboard` or " if testbed.has_fabric else ""
        note(
            f"Testbed {folder.name} is up, and its controller logs to {testbed.controller.log_file.resolve()}\n"
            f"In another terminal, try {dashboard}`flowhelm testbed exec {first} -- ping {last.IP()}`."
        )
        _obey(testbed, is_interactive)
    finally:
        if setup.keep:
            with suppress(SetupError):  # The user may have stopped Open vSwitch.
                testbed.save_tables(setup.keep / "flows.txt")
    return 0


def _obey(testbed: Testbed, is_interactive: bool) -> None:
    setLogLevel("output")
    if is_interactive:
        Prompt(testbed.net)
        return
    # Lines on standard input are commands too. Without `exit`, it stays up until it is stopped.
    prompt = Prompt(testbed.net, script="/dev/null")
    if not any(prompt.onecmd(line) for line in sys.stdin):
        while True:
            time.sleep(0.2)  # A longer sleep could miss a signal that comes just before it.
