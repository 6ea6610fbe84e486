"""Runs a command at the other end of a Unix socket as if it ran here: with our streams, signals and exit status."""

import asyncio
import json
import os
import pty
import signal
import sys
import termios
import threading
import tty
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any

from flowhelm.core.errors import SetupError
from flowhelm.core.sockets import unix_address
from mininet_scripts.guest.tunnel import read_frame, write_frame

# A frame's number is a file descriptor, a signal or an exit status.
_REQUEST, _DATA, _TAKEN, _SIGNAL, _EXIT = range(5)
_CHUNK_BYTES = 2**15
_FORWARDED_SIGNALS = signal.SIGINT, signal.SIGTERM, signal.SIGHUP


def run_remotely(address: Path, command: Sequence[str], environment: Mapping[str, str], with_input: bool = True) -> int:
    """Returns the exit status. A second signal ends the wait for a command that has ignored the first."""
    has_terminal = with_input and os.isatty(0) and os.isatty(1)
    request: dict[str, object] = {"command": command, "environment": environment, "folder": str(Path.cwd())}
    sys.stdout.flush()
    with ExitStack() as stack:
        for number in _FORWARDED_SIGNALS:
            stack.callback(signal.signal, number, signal.getsignal(number))
        if has_terminal:
            request["terminal"] = termios.tcgetwinsize(1)
            stack.callback(termios.tcsetattr, 0, termios.TCSADRAIN, termios.tcgetattr(0))
            tty.setraw(0, termios.TCSADRAIN)
        return asyncio.run(_ask(address, request, with_input))


async def _ask(path: Path, request: object, with_input: bool) -> int:
    with unix_address(path) as address:
        reader, writer = await asyncio.open_unix_connection(address)
    loop, signals, may_read = asyncio.get_running_loop(), list[int](), threading.Semaphore()

    def forward_signal(number: int) -> None:
        signals.append(number)
        write_frame(writer, _SIGNAL, number)
        if len(signals) > 1:
            writer.close()

    def forward_input() -> None:
        """On a thread, because the loop cannot wait for a regular file."""
        with suppress(RuntimeError):  # The loop has ended.
            with suppress(OSError):
                while with_input and may_read.acquire() and (chunk := os.read(0, _CHUNK_BYTES)):
                    loop.call_soon_threadsafe(write_frame, writer, _DATA, 0, chunk)
            loop.call_soon_threadsafe(write_frame, writer, _DATA, 0)

    for forwarded in _FORWARDED_SIGNALS:
        loop.add_signal_handler(forwarded, forward_signal, forwarded)
    write_frame(writer, _REQUEST, 0, json.dumps(request).encode())
    threading.Thread(target=forward_input, daemon=True).start()
    with closing(writer):
        while frame := await read_frame(reader):
            kind, number, payload = frame
            if kind == _EXIT:
                return number
            if kind == _TAKEN:
                may_read.release()
            else:
                _write_all(number, payload)
    if signals:
        return 128 + signals[0]
    raise SetupError("the guest kernel stopped")


async def serve_command(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    """The other end of `run_remotely`. The command is killed if its caller goes away."""
    with closing(writer), ExitStack() as stack:
        if not (frame := await read_frame(reader)):
            return
        process, into, outputs = await _start(json.loads(frame[2]))
        stack.callback(into.close)
        obeying = asyncio.create_task(_obey(reader, writer, process.pid, into))
        reports = [asyncio.create_task(_report(output, number, writer)) for number, output in enumerate(outputs, 1)]
        status = await process.wait()
        await asyncio.wait(reports)
        obeying.cancel()
        write_frame(writer, _EXIT, status if status >= 0 else 128 - status)


async def _start(request: dict[str, Any]) -> tuple[asyncio.subprocess.Process, asyncio.StreamWriter, list[int]]:
    """Returns the process, its input, and the descriptors of its output and, without a terminal, of its errors."""
    if "terminal" in request:
        master, slave = pty.openpty()
        termios.tcsetwinsize(slave, request["terminal"])
        ours, theirs, session = [os.dup(master), master], [slave] * 3, ["setsid", "--ctty"]
    else:
        (stdin, feed), (output, stdout), (errors, stderr) = os.pipe(), os.pipe(), os.pipe()
        ours, theirs, session = [feed, output, errors], [stdin, stdout, stderr], ["setsid"]
    process = await asyncio.create_subprocess_exec(
        *session,
        *request["command"],
        cwd=request["folder"],
        env={**os.environ, **request["environment"]},
        **dict(zip(("stdin", "stdout", "stderr"), theirs, strict=True)),  # type: ignore[arg-type]
    )
    for descriptor in set(theirs):
        os.close(descriptor)
    return process, await open_writer(ours[0]), ours[1:]


async def _obey(
    reader: asyncio.StreamReader, writer: asyncio.StreamWriter, pid: int, into: asyncio.StreamWriter
) -> None:
    async def feed(chunk: bytes) -> None:
        with suppress(OSError):
            into.write(chunk)
            await into.drain()
            write_frame(writer, _TAKEN, 0)

    feeding: list[asyncio.Task[None]] = []
    with suppress(ProcessLookupError):
        while frame := await read_frame(reader):
            kind, number, chunk = frame
            if kind == _SIGNAL:
                os.killpg(pid, number)
            elif chunk:
                # Signals must not wait for a command that reads nothing. One chunk is under way at a time.
                feeding[:] = [asyncio.create_task(feed(chunk))]
            else:
                into.close()
        os.killpg(pid, signal.SIGKILL)


async def _report(descriptor: int, number: int, writer: asyncio.StreamWriter) -> None:
    output, transport = await open_reader(descriptor)
    with closing(transport), suppress(OSError):  # A terminal ends with an error.
        while chunk := await output.read(_CHUNK_BYTES):
            write_frame(writer, _DATA, number, chunk)
            await writer.drain()


async def open_reader(descriptor: int) -> tuple[asyncio.StreamReader, asyncio.ReadTransport]:
    """For a pipe or a terminal. The transport owns the descriptor."""
    reader = asyncio.StreamReader()
    protocol = asyncio.StreamReaderProtocol(reader)
    transport, _ = await asyncio.get_running_loop().connect_read_pipe(lambda: protocol, os.fdopen(descriptor, "rb", 0))
    return reader, transport


async def open_writer(descriptor: int) -> asyncio.StreamWriter:
    loop, protocol = asyncio.get_running_loop(), asyncio.StreamReaderProtocol(asyncio.StreamReader())
    transport, _ = await loop.connect_write_pipe(lambda: protocol, os.fdopen(descriptor, "wb", 0))
    return asyncio.StreamWriter(transport, protocol, None, loop)


def _write_all(descriptor: int, payload: bytes) -> None:
    with os.fdopen(descriptor, "wb", closefd=False) as stream:
        stream.write(payload)
