"""Boots the guest. It sees this machine's files with the user's own rights, and has one processor."""

import asyncio
import ctypes
import os
import pickle
import shlex
import shutil
import signal
import socket
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from multiprocessing import get_context
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from flowhelm.core.errors import SetupError
from mininet_scripts.guest.inside import COMMAND_SOCKET, READY
from mininet_scripts.guest.remote import run_remotely
from mininet_scripts.guest.tunnel import Tunnel
from mininet_scripts.system import GUEST_PROGRAM

SOCKET = "guest.sock"
LOG = "guest.log"
_INSIDE = sys.executable, "-P", "-m", "mininet_scripts.guest.inside"
_MEMORY = "4G"  # The host gives it only what it touches.
_BOOT_SECONDS = 120
_BOOT_SCRIPT = """\
set -e
{exports}
mount -n -t proc proc /proc
mount -n -t sysfs sysfs /sys
mountpoint -q /dev || mount -n -t devtmpfs devtmpfs /dev
mkdir -p /dev/pts /dev/shm
mount -n -t devpts devpts /dev/pts
mount -n -t tmpfs tmpfs /dev/shm
mount -n -t tmpfs tmpfs /run
ln -s /proc/self/fd /dev/fd
# Its modules are not in /lib/modules, and a sandbox hides /run.
mkdir -p /dev/guest/lib
ln -s {modules} /dev/guest/lib/modules
export MODPROBE_OPTIONS='--dirname=/dev/guest --config=/dev/null'
printf '#!/bin/sh\\nexec %s %s "$@"\\n' "$(command -v modprobe)" "$MODPROBE_OPTIONS" > /dev/guest/modprobe
chmod +x /dev/guest/modprobe
echo /dev/guest/modprobe > /proc/sys/kernel/modprobe
modprobe -a ipv6 tun openvswitch
{inside}
"""


class Guest:
    """A guest that runs. Its socket and its console's log are in the folder."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def run_sandboxed(self, body: Callable[[], int], with_input: bool = False, **options: Any) -> int:
        """As `sandbox.run_sandboxed`, for a body that can be pickled."""
        with tempfile.NamedTemporaryFile(dir=self._folder) as file:
            pickle.dump((body, options), file)
            file.flush()
            return run_remotely(self._folder / SOCKET, [*_INSIDE, file.name], dict(os.environ), with_input)


@contextmanager
def boot(folder: Path, forwards: Mapping[Path, Path] | None = None) -> Iterator[Guest]:
    """`forwards` are Unix sockets to make here, each with the one in the guest that it leads to."""
    sockets = {folder / SOCKET: COMMAND_SOCKET, **(forwards or {})}
    ours, theirs = get_context("fork").Pipe()
    # A process, not a thread: callers fork, and it has to end the guest even after they get kill -9.
    supervisor = get_context("fork").Process(target=_supervise, args=(folder, sockets, ours, theirs))
    supervisor.start()
    theirs.close()
    try:
        try:
            ours.recv()
        except EOFError:
            console = (folder / LOG).read_text(errors="replace").partition("Kernel panic")[0]
            last_lines = " ".join(console.strip().splitlines()[-2:])
            raise SetupError(f"the guest kernel did not boot: {last_lines}") from None
        yield Guest(folder)
    finally:
        with suppress(OSError):
            ours.send("stop")
        ours.close()
        supervisor.join()


def _supervise(folder: Path, sockets: Mapping[Path, Path], callers_end: Connection, caller: Connection) -> None:
    callers_end.close()
    os.setsid()
    # Each of the guest's system calls passes between two processes, which is several times slower across cores.
    os.sched_setaffinity(0, [ctypes.CDLL(None).sched_getcpu()])
    asyncio.run(_run_kernel(folder, sockets, caller))


async def _run_kernel(folder: Path, sockets: Mapping[Path, Path], caller: Connection) -> None:
    line, guests_line = socket.socketpair()
    with guests_line:
        kernel = await _start_kernel(folder, guests_line.fileno())

    async def serve() -> None:
        reader, writer = await asyncio.open_connection(sock=line)
        if await asyncio.wait_for(reader.readline(), _BOOT_SECONDS) == READY:
            tunnel = Tunnel(reader, writer)
            for here, there in sockets.items():
                await tunnel.forward(here, there)
            caller.send("booted")
            await tunnel.run()

    logging, serving = asyncio.create_task(_log_console(kernel, folder / LOG)), asyncio.create_task(serve())
    asyncio.get_running_loop().add_reader(caller.fileno(), serving.cancel)
    with suppress(asyncio.CancelledError, OSError):
        await serving
    asyncio.get_running_loop().remove_reader(caller.fileno())
    with suppress(ProcessLookupError):
        os.killpg(kernel.pid, signal.SIGKILL)  # Each process of the guest is one of this group.
    await logging
    await kernel.wait()
    os._exit(0)  # Connections that are still open end with the process.


async def _start_kernel(folder: Path, line: int) -> asyncio.subprocess.Process:
    program = Path(shutil.which(GUEST_PROGRAM) or GUEST_PROGRAM).resolve()
    inherited = {name: os.environ[name] for name in ("PATH", "PYTHONPATH", "HOME") if name in os.environ}
    script = _BOOT_SCRIPT.format(
        exports="\n".join(f"export {name}={shlex.quote(value)}" for name, value in inherited.items()),
        modules=shlex.quote(str(program.parents[1] / "lib/uml/modules")),
        inside=shlex.join(_INSIDE),
    )
    (folder / "boot.sh").write_text(script)
    return await asyncio.create_subprocess_exec(
        *("prlimit", "--core=0", program, f"mem={_MEMORY}", "quiet", "uml_dir=.", "rootfstype=hostfs", "rw"),
        *("con=null", "con0=null,fd:1", f"con1=fd:{line}", "ssl=null", "init=/bin/sh", "--", f'"{folder}/boot.sh"'),
        cwd=folder,
        stdin=asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
        pass_fds=[line],
        start_new_session=True,
    )


async def _log_console(kernel: asyncio.subprocess.Process, path: Path) -> None:
    """The kernel polls its console, which a regular file does not allow."""
    with path.open("ab", buffering=0) as log:
        while kernel.stdout and (text := await kernel.stdout.read(2**16)):
            log.write(text)
