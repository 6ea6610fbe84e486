"""A folder for each running testbed, so that other terminals find it. A lock shows that it still runs."""

import fcntl
import json
import os
import shutil
import signal
import struct
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from flowhelm.core.errors import InputError, NotFoundError, SetupError
from flowhelm.core.files import writing
from flowhelm.core.settings import make_private_dir, state_dir, testbeds_dir
from mininet_scripts.system import wait_until

PID_FILE = "pid"
GUEST_FOLDER = "guest"  # The state directory of a controller that runs in the guest kernel.
_READY_FILE, _OWNER_FILE = "ready", "owner"
_POSIX_LOCK = struct.Struct("hhqqi0q")
_SECONDS_TO_STOP = 30


@contextmanager
def testbed_folder() -> Iterator[Path]:
    """Also clears away the folders of testbeds that were killed."""
    parent = make_private_dir(make_private_dir(state_dir()) / testbeds_dir().name)
    turn = _lock(parent, fcntl.LOCK_EX)
    for stale in parent.iterdir():
        if not _is_held(stale):
            shutil.rmtree(stale, ignore_errors=True)
    folder = Path(tempfile.mkdtemp(prefix="", dir=parent))
    lock = _lock(folder, fcntl.LOCK_EX)
    os.close(turn)
    try:
        with (folder / _OWNER_FILE).open("wb") as owner:
            fcntl.lockf(owner, fcntl.LOCK_EX)
            yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        os.close(lock)


def keep_logs(folder: Path) -> Path:
    kept = Path(tempfile.mkdtemp(prefix=time.strftime("failed-%Y%m%d-%H%M%S-"), dir=state_dir()))
    for file in (*folder.glob("*.log"), *folder.glob("*.txt"), *folder.glob("*.json")):
        shutil.copy(file, kept)
    return kept


def announce(folder: Path, namespaces: Mapping[str, str]) -> None:
    """From now on other terminals find the testbed. `namespaces` has each host's network namespace, by its name."""
    with writing(folder / _READY_FILE) as draft:
        draft.write_text(json.dumps(namespaces))


def namespace_of(folder: Path, host: str) -> str:
    namespaces: dict[str, str] = json.loads((folder / _READY_FILE).read_text())
    if host not in namespaces:
        raise NotFoundError(f"the testbed has no host {host!r}")
    return namespaces[host]


def find_testbed(name: str | None) -> Path:
    ready = [folder for folder in sorted(testbeds_dir().glob("*")) if (folder / _READY_FILE).exists()]
    matching = [folder for folder in ready if _is_held(folder) and name in (None, folder.name)]
    if not matching:
        raise NotFoundError(f"no testbed {name + ' ' if name else ''}is up: start one with `flowhelm testbed up`")
    if len(matching) > 1:
        raise InputError(f"several testbeds are up: choose one with --testbed {'|'.join(f.name for f in matching)}")
    return matching[0]


def _owner_of(folder: Path) -> int:
    """The process that runs the testbed, or 0. The kernel names a lock's holder, so this pid is never a stale one."""
    with suppress(FileNotFoundError), (folder / _OWNER_FILE).open("rb") as file:
        question = _POSIX_LOCK.pack(fcntl.F_RDLCK, os.SEEK_SET, 0, 0, 0)
        return max(int(_POSIX_LOCK.unpack(fcntl.fcntl(file, fcntl.F_GETLK, question))[-1]), 0)
    return 0


def stop(folder: Path) -> None:
    """Returns when all of the testbed has ended."""
    for number in (signal.SIGTERM, signal.SIGKILL):
        if owner := _owner_of(folder):
            os.kill(owner, number)
        if wait_until(lambda: not _is_held(folder), _SECONDS_TO_STOP):
            return
    raise SetupError(f"testbed {folder.name} did not end: was it started in another container?")


def _is_held(folder: Path) -> bool:
    try:
        os.close(_lock(folder, fcntl.LOCK_SH | fcntl.LOCK_NB))
    except (BlockingIOError, FileNotFoundError) as error:
        return isinstance(error, BlockingIOError)
    return False


def _lock(folder: Path, mode: int) -> int:
    handle = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(handle, mode)
    except OSError:
        os.close(handle)
        raise
    return handle
