"""Where Flowhelm keeps its files."""

import os
from pathlib import Path

from flowhelm.core.errors import SetupError

TOKEN_FILE = "token"
API_SOCKET = "api.sock"


def state_dir() -> Path:
    if chosen := os.environ.get("FLOWHELM_STATE_DIR"):
        return Path(chosen).absolute()
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "flowhelm"


def testbeds_dir() -> Path:
    """Holds a folder for each running testbed, which is also its controller's state directory."""
    return state_dir() / "testbeds"


def make_private_dir(path: Path) -> Path:
    try:
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise SetupError(f"cannot keep state in {path}: {error.strerror}") from None
    return path
