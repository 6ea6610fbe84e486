import socket
import subprocess
import sys
from pathlib import Path

BIN = Path(sys.executable).parent
EXAMPLES = Path(__file__).parents[2] / "examples"


def command(program, *arguments, status=0, **options):
    """Runs one of the installed commands, and checks its exit status."""
    result = subprocess.run(
        [BIN / program, *map(str, arguments)], capture_output=True, text=True, timeout=400, **options
    )
    assert result.returncode == status, result.stdout + result.stderr
    assert "Traceback" not in result.stderr, result.stderr
    return result


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]
