"""Private network, mount and process namespaces. All that is made in them ends with them, even after kill -9."""

import ctypes
import os
import signal
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from flowhelm.core.errors import FlowhelmError, SetupError
from flowhelm.core.output import note
from mininet_scripts.system import run

T = TypeVar("T")

NAMESPACE_PREFIX = "flowhelm-"  # Of the named network namespaces that Flowhelm adds to a Mininet.
OVS_DIR = "/run/openvswitch"
OVS_ENVIRONMENT = {"OVS_RUNDIR": OVS_DIR, "OVS_DBDIR": OVS_DIR}

_NEW_MOUNTS, _NEW_PIDS, _NEW_NETWORK = 0x00020000, 0x20000000, 0x40000000
_SET_PARENT_DEATH_SIGNAL = 1
_GRACE_SECONDS = 20
_libc = ctypes.CDLL(None, use_errno=True)


def run_sandboxed(
    body: Callable[[], int], pid_file: Path | None = None, keep_ctrl_c: bool = False, is_graceful: bool = False
) -> int:
    """Runs the body as process 1 of new namespaces, and returns its exit status once all in them have ended.

    SIGTERM and SIGHUP end them, and so does Ctrl-C unless the body keeps it for itself. A graceful body is first
    given SystemExit, and a while to handle it.
    """
    stop_signals = [signal.SIGTERM, signal.SIGHUP, *([] if keep_ctrl_c else [signal.SIGINT])]

    def inside() -> int:
        signal.signal(signal.SIGINT, signal.default_int_handler if keep_ctrl_c else signal.SIG_DFL)
        if is_graceful:
            signal.signal(signal.SIGTERM, _exit_once)
        _mount_private_views()
        return body()

    # Only the children of a process enter its new process namespace, so this takes two forks.
    def make_namespaces() -> int:
        if _libc.unshare(_NEW_MOUNTS | _NEW_PIDS | _NEW_NETWORK):
            cause = os.strerror(ctypes.get_errno())
            raise SetupError(f"cannot make namespaces: {cause}. A container must be privileged for this")
        first = fork(inside)
        if pid_file:
            pid_file.write_text(str(first))
        return _wait(first, stop_signals, signal.SIGTERM if is_graceful else signal.SIGKILL)

    return _wait(fork(make_namespaces), stop_signals, signal.SIGTERM)


def in_network_namespace(path: str, function: Callable[[], T]) -> T:
    """A socket that the function opens stays in that namespace, whichever thread uses it later."""
    with Path("/proc/thread-self/ns/net").open("rb", 0) as own, Path(path).open("rb", 0) as other:
        if _libc.setns(other.fileno(), _NEW_NETWORK):
            raise OSError(ctypes.get_errno(), f"cannot enter {path}")
        try:
            return function()
        finally:
            _libc.setns(own.fileno(), _NEW_NETWORK)


def fork(body: Callable[[], int], dies_with_parent: bool = True) -> int:
    """Returns the pid of a child that exits with the body's status."""
    sys.stdout.flush()
    if pid := os.fork():
        return pid
    status = 1
    try:
        if dies_with_parent:
            _libc.prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
        status = body()
    except FlowhelmError as error:
        note(f"flowhelm: {error}")
        status = error.exit_status
    except KeyboardInterrupt:
        status = 128 + signal.SIGINT
    except SystemExit as stop:
        status = stop.code if isinstance(stop.code, int) else 1
    except BaseException:
        traceback.print_exc()
    finally:
        try:
            sys.stdout.flush()
        finally:
            os._exit(status)


def _exit_once(number: int, _frame: object) -> None:
    signal.signal(number, signal.SIG_IGN)
    signal.alarm(_GRACE_SECONDS)
    signal.signal(signal.SIGALRM, lambda *_: os._exit(128 + number))
    sys.exit(128 + number)


def _wait(child: int, stop_signals: list[signal.Signals], stop_with: signal.Signals) -> int:
    received = []

    def stop(number: int, _frame: object) -> None:
        received.append(number)
        os.kill(child, stop_with)

    handlers: dict[int, Any] = {signal.SIGINT: signal.SIG_IGN, **dict.fromkeys(stop_signals, stop)}
    previous = {number: signal.signal(number, handler) for number, handler in handlers.items()}
    try:
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    except BaseException:
        os.kill(child, stop_with)
        raise
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
    return 128 + received[0] if received else status if status >= 0 else 128 - status


def _mount_private_views() -> None:
    run("mount", "--make-rprivate", "/")
    # A private /run hides the machine's own Open vSwitch and named namespaces.
    for kind, place in (("proc", "/proc"), ("sysfs", "/sys"), ("tmpfs", "/run")):
        run("mount", "--no-mtab", "--types", kind, kind, place)
    run("ip", "link", "set", "lo", "up")
    Path(OVS_DIR).mkdir()
    os.environ.update(OVS_ENVIRONMENT)
