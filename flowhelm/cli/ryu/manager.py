"""`ryu-manager`: runs Ryu apps, Flowhelm's and a user's own, until it is told to stop."""

import logging
import os
import signal
import socket
import sys
import threading
from pathlib import Path
from typing import NoReturn

from os_ken import log as os_ken_log
from os_ken.base.app_manager import AppManager
from os_ken.cfg import CONF
from os_ken.lib import hub

from flowhelm.cli.ryu import aliases, loading, options, repairs
from flowhelm.core.errors import FlowhelmError, InputError, SetupError

log = logging.getLogger("ryu-manager")

_OPENFLOW_PORT = 6653
_SECONDS_TO_CLOSE = 0.5


def main() -> NoReturn:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # Also where a shell started us with it ignored.
    manager = AppManager.get_instance()
    status = 0
    try:
        _start(manager)
        while True:
            signal.pause()
    except KeyboardInterrupt:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        _close(manager)
    except FlowhelmError as error:
        log.debug("traceback:", exc_info=True)
        print(f"ryu-manager: {error}", file=sys.stderr)
        status = error.exit_status
    sys.stdout.flush()
    os._exit(status)  # os-ken's threads cannot be stopped, and would keep the process alive.


def _start(manager: AppManager) -> None:
    options.parse(sys.argv[1:])
    _start_logging()
    _listen()
    aliases.install()
    repairs.install()
    sys.path.append(str(Path.cwd()))
    loading.load_apps(manager, CONF.app)
    try:
        manager.instantiate_apps(**manager.create_contexts())
    except FlowhelmError:
        raise
    except Exception as error:
        raise InputError(f"an app failed to start: {loading.explain(error)}") from error
    options.refuse_unknown_keys()
    log.info("listening for switches on %s:%d", CONF.ofp_listen_host, _port())


def _start_logging() -> None:
    try:
        os_ken_log.init_log()
    except OSError as error:
        raise SetupError(f"cannot log to {error.filename}: {error.strerror}") from None
    if not CONF.log_config_file:
        for handler in logging.getLogger().handlers:
            handler.setFormatter(logging.Formatter("%(asctime)s.%(msecs)03d %(name)s: %(message)s", "%H:%M:%S"))


def _port() -> int:
    uses_tls = CONF.ctl_privkey and CONF.ctl_cert
    return (CONF.ofp_ssl_listen_port if uses_tls else CONF.ofp_tcp_listen_port) or _OPENFLOW_PORT


def _listen() -> None:
    """Binds before the apps load: a switch that finds no controller waits seconds before it dials again."""
    host, port = CONF.ofp_listen_host, _port()
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=socket.SOMAXCONN)
    except (OSError, OverflowError) as error:
        cause = str(getattr(error, "strerror", error)).partition(" (while")[0]
        raise SetupError(f"cannot listen for switches on {host}:{port}: {cause}") from None
    # With no port set, os-ken would listen on 6633 as well.
    CONF.set_override("ofp_tcp_listen_port", port)
    CONF.set_override("ofp_ssl_listen_port", port)
    listen = hub.listen
    hub.listen = lambda address, *rest, **named: (
        listener if address == (host, port) else listen(address, *rest, **named)
    )


def _close(manager: AppManager) -> None:
    """Lets each app stop and close, side by side, because one may be waiting for a thread that never ends."""
    closers = [
        threading.Thread(target=hook, daemon=True)
        for app in manager.applications.values()
        for hook in (app.stop, app.close)
    ]
    for closer in closers:
        closer.start()
    joiner = threading.Thread(target=hub.joinall, args=[closers], daemon=True)
    joiner.start()
    joiner.join(_SECONDS_TO_CLOSE)
