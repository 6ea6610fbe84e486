"""The flags and config file of `ryu-manager`: Ryu's own, and Flowhelm's."""

import argparse
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

# Importing these registers Ryu's flags.
import os_ken.controller.ofp_handler
import os_ken.log
import os_ken.topology.switches  # noqa: F401
from os_ken.cfg import CONF
from oslo_config import cfg

from flowhelm.core.errors import InputError
from flowhelm.core.settings import state_dir

DEFAULT_API_PORT = 8653


def parse(arguments: Sequence[str]) -> list[str]:
    """Returns the apps to run."""
    CONF.register_cli_opts(
        [
            cfg.MultiStrOpt("app", positional=True, required=False, default=[], help="apps: modules or .py files"),
            cfg.StrOpt(
                "topology", help="names, roles, CPU, capacities and delays: a file, or a name such as fattree:4"
            ),
            cfg.StrOpt("config", help="a YAML file with a section of settings for each app"),
            cfg.MultiStrOpt("set", default=[], help="one setting, as in slicing.policy=dsara"),
            cfg.StrOpt("state-dir", default=str(state_dir()), help="where the state and the API's token are kept"),
            cfg.PortOpt("api-port", default=DEFAULT_API_PORT, help="the REST API's port on loopback; 0 picks one"),
            cfg.StrOpt("wsapi-host", default="127.0.0.1", help="where apps that use ryu.app.wsgi are served"),
            cfg.PortOpt("wsapi-port", default=8080, help="their port"),
        ]
    )
    for registered in CONF._cli_opts:
        option = registered["opt"]
        if option.name == "ofp-listen-host":
            option.default, option.help = "127.0.0.1", "openflow listen host (default 127.0.0.1)"
        elif registered["group"]:
            option.help = argparse.SUPPRESS  # They belong to os-ken's BGP, Zebra and test tools.
    try:
        CONF(
            list(arguments),
            prog="ryu-manager",
            version=f"ryu-manager (Flowhelm {version('flowhelm')}, os-ken {version('os-ken')})",
            default_config_files=[],
            default_config_dirs=[],
        )
        dict(CONF)  # Values are checked when they are read.
    except (cfg.Error, UnicodeError) as error:
        raise InputError(str(error)) from None
    except SystemExit as stop:
        if stop.code != 1:
            raise
        # For a bad value, oslo.config prints the key and exits, without naming the file.
        finder = argparse.ArgumentParser()
        finder.add_argument("--config-file", action="append", default=[])
        files = finder.parse_known_args(arguments)[0].config_file
        raise InputError(f"that value is in {' or '.join(files) or 'the arguments'}") from None
    return [*(_take_defaults(Path(CONF.config)) if CONF.config else ()), *CONF.app]


def _take_defaults(path: Path) -> Sequence[str]:
    """Flags win over the config. Returns its apps."""
    from flowhelm.core.config import read_controller_settings

    settings = read_controller_settings(path)
    defaults = {
        "topology": settings.topology,
        "ofp_listen_host": settings.listen_host,
        "ofp_tcp_listen_port": settings.listen_port,
        "ofp_ssl_listen_port": settings.listen_port,
        "api_port": settings.api_port,
        "state_dir": settings.state_dir,
    }
    if tls := settings.tls:
        defaults |= {"ctl_privkey": tls.key, "ctl_cert": tls.certificate, "ca_certs": tls.authority}
    for name, value in defaults.items():
        if value is not None:
            CONF.set_default(name, str(value))
    return settings.apps


def refuse_unknown_keys() -> None:
    """Call it once the apps have registered their own options."""
    for path in CONF.config_file:
        sections: dict[str, dict[str, list[str]]] = {}
        cfg.ConfigParser(str(Path(path).expanduser()), sections).parse()
        for section, values in sections.items():
            if section != "DEFAULT" and section.lower() not in CONF:
                raise InputError(f"{path}: unknown section [{section}]")
            known = CONF if section == "DEFAULT" else CONF[section.lower()]
            for key in values:
                if key not in known:
                    hint = f"; write {key.replace('-', '_')}" if key.replace("-", "_") in known else ""
                    raise InputError(f"{path}: unknown key {key!r} in [{section}]{hint}")
