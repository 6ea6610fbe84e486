"""`ryu-manager`: runs Ryu apps, Flowhelm's and a user's own, until it is told to stop."""

import logging
import os
import signal
import socket
import sys
import threading
from contextlib import suppress
from typing import NoReturn

from os_ken import log as os_ken_log
from os_ken.base.app_manager import AppManager
from os_ken.cfg import CONF
from os_ken.lib import hub

from flowhelm.cli.ryu import aliases, listening, loading, options, repairs, tuning
from flowhelm.core.errors import FlowhelmError, InputError, SetupError

log = logging.getLogger("ryu-manager")

_SECONDS_TO_CLOSE = 0.5
_STOP_SIGNALS = signal.SIGTERM, signal.SIGINT


def main() -> NoReturn:
    # Python runs handlers on this thread alone, and wakes it only by this socket if another thread takes the signal.
    signals, sender = socket.socketpair()
    sender.setblocking(False)
    signal.set_wakeup_fd(sender.fileno())
    for number in _STOP_SIGNALS:
        signal.signal(number, signal.default_int_handler)  # Also where a shell started us with it ignored.
    manager = AppManager.get_instance()
    status = 0
    try:
        with suppress(KeyboardInterrupt):
            _start(manager)
            while signals.recv(1)[0] not in _STOP_SIGNALS:
                pass
        for number in _STOP_SIGNALS:
            signal.signal(number, signal.SIG_DFL)
        _close(manager)
    except FlowhelmError as error:
        log.debug("traceback:", exc_info=True)
        print(f"ryu-manager: {error}", file=sys.stderr)
        status = error.exit_status
    sys.stdout.flush()
    os._exit(status)  # os-ken's threads cannot be stopped, and would keep the process alive.


def _start(manager: AppManager) -> None:
    apps = options.parse(sys.argv[1:])
    _start_logging()
    address = listening.listen()
    repairs.install()
    tuning.tune()
    loading.load_apps(manager, apps)
    try:
        manager.instantiate_apps(**manager.create_contexts())
    except FlowhelmError:
        raise
    except Exception as error:
        raise InputError(f"an app failed to start: {loading.explain(error)}") from error
    options.refuse_unknown_keys()
    for context in manager.contexts.values():
        if any(cls.__module__ == aliases.STOCK_APPS["ryu.app.wsgi"] for cls in type(context).__mro__):
            from flowhelm.cli.ryu.stock.serving import serve

            serve(context, CONF.wsapi_host, CONF.wsapi_port)
    log.info("listening for switches on %s", address)


def _start_logging() -> None:
    try:
        os_ken_log.init_log()
    except OSError as error:
        raise SetupError(f"cannot log to {error.filename}: {error.strerror}") from None
    if not CONF.log_config_file:
        for handler in logging.getLogger().handlers:
            handler.setFormatter(logging.Formatter("%(asctime)s.%(msecs)03d %(name)s: %(message)s", "%H:%M:%S"))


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
