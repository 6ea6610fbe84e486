"""`rate send` and `receive` over loopback: a file is replaced only by a whole transfer, and both ends know."""

import ctypes
import json
import os
import random
import socket
import struct
import subprocess
import threading
import time
from concurrent.futures import Future
from contextlib import closing, contextmanager, suppress

import pytest

from controller_apps.rate_control.policies import POLICIES, make_policy
from controller_apps.rate_control.transport import datagrams, tcp, transfer
from controller_apps.rate_control.transport.addresses import Endpoint
from controller_apps.rate_control.transport.streams import Sink, Source
from flowhelm.core.errors import RefusedError
from tests.programs.support import BIN, free_port

DATA = random.Random(0).randbytes(300_000)
SO_ATTACH_FILTER = 26


@pytest.fixture
def out(tmp_path):
    (tmp_path / "in").write_bytes(DATA)
    (tmp_path / "out").write_bytes(b"old")
    (tmp_path / "out").chmod(0o600)
    return tmp_path / "out"


@pytest.fixture
def impatient(monkeypatch):
    for module in transfer, datagrams:
        monkeypatch.setattr(module, "SILENCE_SECONDS", 2)
    monkeypatch.setattr(transfer, "PATIENCE_SECONDS", 1)


def in_background(function, *arguments):
    """On a daemon thread, so that a receiver that still waits does not hold up the tests."""

    def run():
        try:
            future.set_result(function(*arguments))
        except Exception as error:
            future.set_exception(error)

    future = Future()
    threading.Thread(target=run, daemon=True).start()
    return future


def receiving(way, path, write=None):
    def receive():
        with listener, Sink(path) as sink:
            if way == "udp":
                datagrams.receive_udp(listener, write or sink.write, sink.finish)
            else:
                transfer.receive_tcp(listener, write or sink.write, sink.finish, is_raw=way == "raw")

    listener = Endpoint("127.0.0.1", 0).listen(socket.SOCK_DGRAM if way == "udp" else socket.SOCK_STREAM)
    return Endpoint(*listener.getsockname()), in_background(receive)


def send(way, endpoint, source):
    with closing(source if isinstance(source, Source) else Source(source, None)) as opened:
        if way == "udp":
            return datagrams.send_udp(endpoint, opened, make_policy("default"))
        return transfer.send_tcp(endpoint, opened, POLICIES.find("default"), is_raw=way == "raw")


@contextmanager
def slow_pipe(path):
    os.mkfifo(path)
    with os.fdopen(os.open(path, os.O_RDWR), "wb", buffering=0) as pipe:
        yield pipe, Source(path, None)


@contextmanager
def relay(receiver, tamper):
    """Passes one TCP connection on. What the sender sends goes through `tamper`, with its offset."""

    def pump(source, sink, change):
        offset = 0
        with suppress(OSError):
            while chunk := source.recv(2**16):
                sink.sendall(change(chunk, offset))
                offset += len(chunk)
            sink.shutdown(socket.SHUT_WR)

    def serve():
        with listener.accept()[0] as near, socket.create_connection(receiver) as far:
            in_background(pump, near, far, tamper)
            pump(far, near, lambda chunk, _: chunk)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        in_background(serve)
        yield Endpoint(*listener.getsockname())


def unplug(connection):
    """From now on the socket drops all that comes, as a host that has lost power does."""
    drop_all = ctypes.create_string_buffer(struct.pack("HBBI", 0x06, 0, 0, 0))
    connection.setsockopt(socket.SOL_SOCKET, SO_ATTACH_FILTER, struct.pack("HP", 1, ctypes.addressof(drop_all)))


@pytest.mark.parametrize("way", ["tcp", "raw"])
def test_connections_that_bring_no_transfer_change_nothing_and_hold_up_no_sender(out, way):
    endpoint, received = receiving(way, out)
    with socket.create_connection(endpoint) as bare:
        bare.shutdown(socket.SHUT_WR)
        with suppress(ConnectionError):
            while bare.recv(100):
                pass
    assert out.read_bytes() == b"old"
    with socket.create_connection(endpoint):  # This one stays silent.
        send(way, endpoint, out.with_name("in"))
    received.result(20)
    assert (out.read_bytes(), out.stat().st_mode & 0o777) == (DATA, 0o600)


@pytest.mark.parametrize("way", ["tcp", "udp"])
def test_an_empty_file_is_a_transfer(out, way):
    out.with_name("in").write_bytes(b"")
    endpoint, received = receiving(way, out)
    send(way, endpoint, out.with_name("in"))
    received.result(20)
    assert out.read_bytes() == b""


@pytest.mark.parametrize(("sender", "receiver"), [("tcp", "raw"), ("raw", "tcp")])
def test_ends_that_disagree_on_framing_store_nothing_and_say_so(out, impatient, sender, receiver, caplog):
    endpoint, received = receiving(receiver, out)
    with pytest.raises(RefusedError) as refusal:
        send(sender, endpoint, out.with_name("in"))
    assert "--raw" in str(refusal.value) + caplog.text
    assert out.read_bytes() == b"old" and not received.done()


@pytest.mark.parametrize("way", ["tcp", "raw", "udp"])
@pytest.mark.parametrize("new", [DATA[:1000], DATA[::-1]], ids=["shrinks", "is rewritten"])
def test_a_source_that_changes_fails_at_both_ends(out, way, new):
    os.utime(out.with_name("in"), (0, 0))

    class Changing(Source):
        def read(self, *arguments, **options):
            if self.bytes and out.with_name("in").stat().st_mtime == 0:
                out.with_name("in").write_bytes(new)
                time.sleep(0.2)  # The receiver has begun by now.
            return super().read(*arguments, **options)

    endpoint, received = receiving(way, out)
    with pytest.raises(RefusedError, match="in changed while it was being sent"):
        send(way, endpoint, Changing(out.with_name("in"), None))
    assert "broke off" in str(received.exception(20)) and out.read_bytes() == b"old"


def test_a_changed_byte_fails_at_both_ends(out):
    def flip(chunk, offset):
        return bytes(byte ^ (offset + index == 1000) for index, byte in enumerate(chunk))

    endpoint, received = receiving("tcp", out)
    with relay(endpoint, flip) as middle, pytest.raises(RefusedError, match="digest"):
        send("tcp", middle, out.with_name("in"))
    assert "digest" in str(received.exception(20)) and out.read_bytes() == b"old"


def test_a_changed_datagram_fails_at_both_ends(out, monkeypatch):
    def emit(self, kind, number=0, chunk=0, payload=b""):
        real(self, kind, number, chunk, payload[::-1] if chunk == 3 else payload)

    real = datagrams._Sender.emit
    monkeypatch.setattr(datagrams._Sender, "emit", emit)
    endpoint, received = receiving("udp", out)
    with pytest.raises(RefusedError, match="digest"):
        send("udp", endpoint, out.with_name("in"))
    assert "digest" in str(received.exception(20)) and out.read_bytes() == b"old"


def test_a_stream_that_is_closed_early_is_not_whole(out):
    endpoint, received = receiving("tcp", out)
    with socket.create_connection(endpoint) as connection:
        connection.sendall(connection.recv(100) + struct.pack("!I", 4) + b"half")
        connection.shutdown(socket.SHUT_WR)
        assert "before its end" in str(received.exception(20)) and out.read_bytes() == b"old"


@pytest.mark.parametrize("way", ["tcp", "udp"])
def test_the_sender_hears_why_the_receiver_stopped(out, way):
    def write(_):
        raise RefusedError("the disk is full")

    endpoint, _ = receiving(way, out, write)
    with pytest.raises(RefusedError, match="the disk is full"):
        send(way, endpoint, Source(None, 10))


@pytest.mark.slow
def test_a_sender_that_falls_silent_is_given_up(out, impatient):
    endpoint, received = receiving("tcp", out)
    with relay(endpoint, lambda chunk, offset: chunk * (offset < 1000)) as middle:
        in_background(send, "tcp", middle, out.with_name("in"))
        assert "silent for 2 s" in str(received.exception(10)) and out.read_bytes() == b"old"


@pytest.mark.slow
def test_a_raw_sender_whose_host_dies_is_given_up(out, impatient):
    endpoint, received = receiving("raw", out)
    with socket.create_connection(endpoint) as connection:
        connection.sendall(b"half")
        while tcp.read_info(connection).unacked:
            time.sleep(0.01)
        unplug(connection)
        tcp.reset_on_close(connection)
        assert "broke off" in str(received.exception(15)) and out.read_bytes() == b"old"


@pytest.mark.slow
def test_a_receiver_whose_host_dies_is_given_up(impatient):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        sent = in_background(send, "raw", Endpoint(*listener.getsockname()), Source(None, 20))
        with listener.accept()[0] as connection:
            unplug(connection)
            assert "silent for 2 s" in str(sent.exception(15))


@pytest.mark.slow
@pytest.mark.parametrize("way", ["tcp", "raw", "udp"])
def test_a_pipe_may_be_quiet_for_longer_than_a_sender_may(out, impatient, way):
    endpoint, received = receiving(way, out)
    with slow_pipe(out.with_name("pipe")) as (pipe, source):
        sent = in_background(send, way, endpoint, source)
        pipe.write(b"one")
        time.sleep(3)
        pipe.write(b"two")
    sent.result(20), received.result(20)
    assert out.read_bytes() == b"onetwo"


@pytest.mark.slow
def test_a_reader_may_pause_for_longer_than_a_host_may_be_silent(impatient):
    pauses, source = [4], Source(None, 1)
    endpoint, received = receiving("tcp", None, lambda _: time.sleep(pauses.pop() if pauses else 0))
    assert send("tcp", endpoint, source).figures(source.bytes)["seconds"] > 4 and received.result(20) is None


@pytest.mark.slow
def test_the_commands_speak_to_netcat_when_asked_and_name_the_congestion_control(out):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        netcat = in_background(lambda: listener.accept()[0].makefile("rb").read())
        address = f"127.0.0.1:{listener.getsockname()[1]}"
        words = [BIN / "flowhelm", "rate", "send", address, "-", "--raw", "--json"]
        figures = json.loads(subprocess.check_output(words, input=DATA, timeout=60))
    assert netcat.result(20) == DATA and figures["beneath"] in tcp.CONTROLS_BENEATH

    words = [BIN / "flowhelm", "rate", "receive", f"127.0.0.1:{(port := free_port())}", out, "--raw"]
    with subprocess.Popen(words, stderr=subprocess.PIPE) as receiver:
        try:
            assert b"Listening" in receiver.stderr.readline()
            with socket.create_connection(("127.0.0.1", port)) as connection:
                connection.sendall(DATA)
            assert receiver.wait(20) == 0 and out.read_bytes() == DATA
        finally:
            receiver.kill()
