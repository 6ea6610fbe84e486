"""A folder for each running testbed, so that other terminals find it. A lock shows that it still runs."""

import fcntl
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from flowhelm.core.errors import InputError, NotFoundError
from flowhelm.core.settings import make_private_dir, state_dir, testbeds_dir

PID_FILE = "pid"
READY_FILE = "ready"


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
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        os.close(lock)


def keep_logs(folder: Path) -> Path:
    kept = Path(tempfile.mkdtemp(prefix=time.strftime("failed-%Y%m%d-%H%M%S-"), dir=state_dir()))
    for file in (*folder.glob("*.log"), *folder.glob("*.txt"), *folder.glob("*.json")):
        shutil.copy(file, kept)
    return kept


def find_testbed(name: str | None) -> Path:
    running = [
        folder for folder in sorted(testbeds_dir().glob("*")) if _is_held(folder) and (folder / READY_FILE).exists()
    ]
    matching = [folder for folder in running if name in (None, folder.name)]
    if not matching:
        raise NotFoundError(f"no testbed {name + ' ' if name else ''}is up: start one with `flowhelm testbed up`")
    if len(matching) > 1:
        raise InputError(f"several testbeds are up: choose one with --testbed {'|'.join(f.name for f in matching)}")
    return matching[0]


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
