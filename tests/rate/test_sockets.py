"""The shim, the proxy and both transfers, on real sockets over loopback."""

import asyncio
import errno
import random
import select
import socket
import struct
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress

import pytest

from controller_apps.rate_control import shim
from controller_apps.rate_control.messages import Hint, Hints, Ports, Report, Status
from controller_apps.rate_control.monitor import Pace
from controller_apps.rate_control.policies import POLICIES, make_policy
from controller_apps.rate_control.shim import pace
from controller_apps.rate_control.transport import datagrams, hints, tcp, transfer
from controller_apps.rate_control.transport.addresses import Endpoint
from controller_apps.rate_control.transport.proxy import Proxy
from controller_apps.rate_control.transport.streams import Source
from flowhelm.core.errors import InputError, RefusedError, SetupError
from mininet_scripts.system import wait_until

DATA = random.Random(0).randbytes(600_000)


class Answering:
    """Gives these answers, and then the last one for good. An exception is raised."""

    def __init__(self, *answers):
        self.answers, self.seen = list(answers), []

    def decide(self, interval):
        self.seen.append(interval)
        answer = self.answers.pop(0) if len(self.answers) > 1 else self.answers[0]
        if isinstance(answer, Exception):
            raise answer
        return answer


@pytest.fixture
def threads():
    with ThreadPoolExecutor(4) as pool:
        yield pool


@pytest.fixture
def pair():
    with socket.create_server(("127.0.0.1", 0)) as listener, socket.socket() as near:
        near.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 1460)
        near.setsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, b"reno")
        near.connect(listener.getsockname())
        with listener.accept()[0] as far:
            far.settimeout(20)
            yield near, far


def options(connection):
    cap = struct.unpack("L", connection.getsockopt(socket.SOL_SOCKET, tcp.SO_MAX_PACING_RATE, 8))[0]
    unsent = connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT)
    return cap, unsent, connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, 16)


def read_all(connection):
    return b"".join(iter(lambda: connection.recv(2**16), b""))


def reset(connection):
    tcp.reset_on_close(connection)
    connection.close()


def test_the_policys_rate_is_the_sockets_cap_and_the_counts_are_the_kernels(pair, threads):
    (near, far), policy = pair, Answering(Pace(2000))
    before, received = options(near), threads.submit(read_all, far)
    with pace(near, lambda: policy) as pacing:
        started = time.monotonic()
        pacing.sendall(DATA)
        assert options(near)[0] == 2000 * 1448
        near.shutdown(socket.SHUT_WR)
        assert received.result() == DATA
        assert time.monotonic() - started > 0.8 * len(DATA) / 1448 / 2000  # No machine is too slow for this.
        assert wait_until(lambda: not pacing.is_active, 5)
    assert sum(interval.sent for interval in policy.seen) == pytest.approx(len(DATA) / 1448, rel=0.25)
    assert sum(interval.acked for interval in policy.seen) == pytest.approx(len(DATA) / 1448, rel=0.25)
    assert options(near) == before


@pytest.mark.parametrize("fault", [ZeroDivisionError(), Pace(float("nan")), Pace(-1), None])
def test_a_policy_that_fails_leaves_no_cap_and_loses_no_byte(pair, threads, fault):
    near, far = pair
    before, received = options(near), threads.submit(read_all, far)
    pacing = pace(near, lambda: Answering(Pace(300), fault))
    near.sendall(DATA)
    near.shutdown(socket.SHUT_WR)
    assert received.result() == DATA
    assert pacing.failure and options(near) == before


@pytest.mark.slow
def test_a_policy_that_hangs_leaves_no_cap_and_holds_up_no_other_flow(pair, monkeypatch):
    monkeypatch.setattr(shim, "LONGEST_DECISION", 0.4)
    (near, far), released, other = pair, threading.Event(), Answering(Pace(500))

    class Hanging:
        def decide(self, interval):
            released.wait(30)
            return Pace(300)

    before = options(near)
    with ExitStack() as stack, pace(far, lambda: other) as sound:
        stack.callback(released.set)
        hung = pace(near, Hanging)
        assert options(near) != before
        assert wait_until(lambda: not hung.is_active and options(near) == before, 20)
        assert "no answer within" in hung.failure
        answers = len(other.seen)
        assert wait_until(lambda: len(other.seen) > answers, 20)
        released.set()  # Its late answer must set no cap.
        assert wait_until(lambda: len(other.seen) > answers + 2, 20)
        assert options(near) == before and sound.is_active


@pytest.mark.parametrize("allowed", [["cubic", "reno"], ["reno"]])
def test_without_bbr_the_shim_says_what_is_beneath_it(pair, monkeypatch, caplog, allowed):
    def switch_to(throttle, control):
        if control not in allowed:
            raise OSError(errno.ENOENT, "No such file or directory")
        throttle._running = control

    monkeypatch.setattr(tcp.Throttle, "_switch_to", switch_to)
    shim._warn_once.cache_clear()
    for end in pair:
        end.setsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, b"reno")
        with pace(end) as pacing:
            assert pacing.beneath == allowed[0]
    assert caplog.text.count(f"pacing on {allowed[0]}") == 1 and "modprobe tcp_bbr" in caplog.text
    with pytest.raises(SetupError, match="cannot use bbr: the kernel has not loaded it"):
        shim.control_beneath(make_policy("bbr"))


def test_cubic_is_restarted_until_its_first_loss_and_then_only_after_each(pair, monkeypatch):
    switches = []
    monkeypatch.setattr(tcp.Throttle, "_switch_to", lambda _, control: switches.append(control))
    throttle = tcp.Throttle(pair[0])
    throttle.put_beneath("cubic")
    interval = throttle.measure(0.01)
    for resent_bytes, lost, expected in (0, 0, ["reno", "cubic"]), (1448, 1, ["reno", "cubic"]), (1448, 0, []):
        switches.clear()
        throttle.info = throttle.info._replace(resent_bytes=resent_bytes)
        throttle.set_rate(1000, interval._replace(lost=lost))
        assert switches == expected
    throttle.lift()


def test_a_cap_of_the_owners_is_respected_and_kept(pair):
    near, _ = pair
    near.setsockopt(socket.SOL_SOCKET, tcp.SO_MAX_PACING_RATE, 50_000)
    with pace(near, lambda: Answering(Pace(1e6))):
        assert options(near)[0] == 50_000
    assert options(near)[0] == 50_000


def test_a_socket_that_is_detached_loses_its_cap_and_one_that_is_closed_closes(pair):
    near, far = pair
    before, pacing = options(near), pace(near)
    with socket.socket(fileno=near.detach()) as successor:  # As when it is wrapped for TLS.
        assert wait_until(lambda: not pacing.is_active, 5) and options(successor) == before
        pace(successor)
        successor.sendall(b"last")
    assert read_all(far) == b"last"


def test_a_quiet_application_and_a_slow_reader_both_count_as_idle(pair):
    (near, far), policy = pair, Answering(Pace(1e5))
    with pace(near, lambda: policy):
        near.sendall(b"little")
        assert wait_until(lambda: len(policy.seen) > 1, 5) and policy.seen[-1].is_idle
        near.setblocking(False)
        while select.select([], [near], [], 0.2)[1]:
            near.send(DATA)
        assert tcp.read_info(near).unsent_bytes and wait_until(lambda: policy.seen[-1].is_idle, 5)
        reset(far)


def test_an_asyncio_stream_can_be_paced(pair, threads):
    async def send():
        _, writer = await asyncio.open_connection(sock=near)
        pacing = pace(writer.get_extra_info("socket"))
        writer.write(DATA)
        writer.close()
        await writer.wait_closed()
        return pacing

    near, far = pair
    received = threads.submit(read_all, far)
    pacing = asyncio.run(send())
    assert received.result() == DATA and pacing.last and not pacing.failure and not pacing.is_active


def test_pacing_ends_when_the_peer_resets(pair):
    near, far = pair
    pacing = pace(near)
    reset(far)
    assert wait_until(lambda: not pacing.is_active, 5) and not pacing.failure


def test_what_cannot_be_paced_is_refused(pair):
    with socket.socket() as fresh, socket.socket(type=socket.SOCK_DGRAM) as udp, pace(pair[0]):
        for connection, message in (fresh, "not connected"), (udp, "only a TCP"), (pair[0], "paced already"):
            with pytest.raises(InputError, match=message):
                pace(connection)


def test_a_hint_needs_the_reports_number_and_expires(monkeypatch):
    host, controller = socket.socketpair(type=socket.SOCK_DGRAM)
    host.setblocking(False)
    monkeypatch.setattr(hints, "_open", lambda *_: host)
    reporter, flow = hints.Reporter((), ()), Ports(6, 1, 2)
    with host, controller:
        reporter.update(flow, Status.BUSY, 800)
        reporter.exchange(now=10)
        report = Report.decode(controller.recv(2048))
        assert report.flows == {flow: (Status.BUSY, 800)}
        for datagram in Hints(report.nonce, {flow: Hint(False, 5000)}), Hints(bytes(8), {flow: Hint(False, 1)}):
            controller.send(datagram.encode())
        reporter.exchange(now=10.1)
        assert [reporter.hint(flow, now).share for now in (11, 11.2)] == [5000, 0]


@contextmanager
def proxy_to(address):
    async def serve():
        task = asyncio.create_task(Proxy(Endpoint(*address), POLICIES.find("default")).serve(listener))
        await asyncio.to_thread(stop.wait)
        task.cancel()

    with socket.create_server(("127.0.0.1", 0), backlog=500) as listener:
        stop, thread = threading.Event(), threading.Thread(target=lambda: asyncio.run(serve()))
        thread.start()
        try:
            yield lambda: socket.create_connection(listener.getsockname(), timeout=20)
        finally:
            stop.set()
            thread.join()


@pytest.fixture
def through_proxy():
    """Opens a connection, and gives the client's end and the server's."""
    with ExitStack() as stack:
        server = stack.enter_context(socket.create_server(("127.0.0.1", 0), backlog=500))
        connect = stack.enter_context(proxy_to(server.getsockname()))

        def open_one():
            ends = stack.enter_context(connect()), stack.enter_context(server.accept()[0])
            ends[1].settimeout(20)
            return ends

        yield open_one


def test_the_proxy_passes_on_a_half_close_and_the_answer_after_it(through_proxy, threads):
    client, server = through_proxy()
    request = threads.submit(read_all, server)
    client.sendall(DATA)
    client.shutdown(socket.SHUT_WR)
    assert request.result() == DATA
    answer = threads.submit(read_all, client)
    server.sendall(DATA[::-1])
    server.close()
    assert answer.result() == DATA[::-1]


@pytest.mark.parametrize("order", [1, -1])
def test_the_proxy_passes_on_a_reset_after_the_last_bytes(through_proxy, order):
    leaver, other = through_proxy()[::order]
    other.sendall(b"?")
    assert leaver.recv(10) == b"?"
    leaver.sendall(b"no")
    reset(leaver)
    assert other.recv(10) == b"no"
    with pytest.raises(ConnectionResetError):
        other.recv(10)


def test_a_slow_reader_holds_up_its_own_sender_and_no_other(through_proxy):
    client, server = through_proxy()
    client.setblocking(False)
    sent = 0
    while select.select([], [client], [], 0.3)[1]:
        sent += client.send(bytes(2**20))
        assert sent < 2**27, "the proxy buffers without end"
    other_client, other_server = through_proxy()
    other_client.sendall(b"hello")
    assert other_server.recv(10) == b"hello"
    client.close()
    assert len(read_all(server)) == sent


def test_200_connections_at_once_each_get_their_own_bytes(through_proxy):
    connections = [through_proxy() for _ in range(200)]
    for number, (client, _) in enumerate(connections):
        client.sendall(DATA[number : number + 20_000])
        client.shutdown(socket.SHUT_WR)
    for _, server in connections:
        server.sendall(read_all(server))
        server.close()
    assert all(read_all(client) == DATA[number : number + 20_000] for number, (client, _) in enumerate(connections))


def test_a_target_that_refuses_resets_the_client():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with proxy_to(closed.getsockname()) as connect, pytest.raises(ConnectionResetError), connect() as client:
            client.recv(1)


@contextmanager
def bad_path(receiver, threads):
    """A UDP relay that loses, repeats and reorders datagrams in both directions."""

    def relay():
        chance, held, sender = random.Random(1), [], None
        while not stop.is_set():
            with suppress(TimeoutError, ConnectionError):
                datagram, origin = middle.recvfrom(2048)
                sender = sender or origin
                copies = chance.choices([0, 1, 2], [8, 87, 5])[0]
                held += [(datagram, receiver if origin == sender else sender)] * copies
                if chance.random() < 0.2:
                    continue
            while held:
                middle.sendto(*held.pop())

    with socket.socket(type=socket.SOCK_DGRAM) as middle:
        middle.bind(("127.0.0.1", 0))
        middle.settimeout(0.005)
        stop = threading.Event()
        running = threads.submit(relay)
        try:
            yield Endpoint(*middle.getsockname())
        finally:
            stop.set()
            running.result()


@pytest.mark.parametrize("fails", [False, True])
def test_udp_arrives_whole_over_a_bad_path_even_if_the_policy_fails(tmp_path, threads, monkeypatch, fails):
    monkeypatch.setattr(datagrams, "_SECONDS_TO_LINGER", 1)
    policy = Answering(Pace(3000), ZeroDivisionError()) if fails else make_policy("default")
    data, chunks = DATA[:100_000], []
    (tmp_path / "in").write_bytes(data)
    with socket.socket(type=socket.SOCK_DGRAM) as channel, closing(Source(tmp_path / "in", None)) as source:
        channel.bind(("127.0.0.1", 0))
        received = threads.submit(datagrams.receive_udp, channel, chunks.append, lambda: chunks.append(b"end"))
        with bad_path(channel.getsockname(), threads) as endpoint:
            summary = datagrams.send_udp(endpoint, source, policy)
            received.result()
    assert b"".join(chunks) == data + b"end"
    assert summary.figures(len(data))["loss"] > 0 and bool(summary.failure) == fails


@pytest.mark.parametrize("kind", [socket.SOCK_STREAM, socket.SOCK_DGRAM])
def test_the_sender_hears_that_the_receiver_could_not_store_it(threads, kind):
    def fail():
        raise RefusedError("the disk is full")

    with Endpoint("127.0.0.1", 0).listen(kind) as listener:
        endpoint, source = Endpoint(*listener.getsockname()), Source(None, 0.02)
        is_tcp = kind == socket.SOCK_STREAM
        received = threads.submit(transfer.receive_tcp if is_tcp else datagrams.receive_udp, listener, len, fail)
        with pytest.raises(RefusedError, match="broke off"):
            if is_tcp:
                transfer.send_tcp(endpoint, source, POLICIES.find("default"))
            else:
                datagrams.send_udp(endpoint, source, make_policy("default"))
        assert "disk is full" in str(received.exception())
