#!/bin/sh
# Installs the Debian or Ubuntu packages that the testbed lacks. Does nothing when all are there.
# Each argument is one more package, which has a program of its own name.
set -eu

missing=
need() { PATH="$PATH:/usr/sbin:/sbin" command -v "$1" >/dev/null || missing="$missing $2"; }
need ovs-vswitchd openvswitch-switch
need mnexec mininet
need ifconfig net-tools
need tc iproute2
need ethtool ethtool
need ping iputils-ping
need iperf3 iperf3
need tcpdump tcpdump
need unshare util-linux
need vde_switch vde-switch
need wirefilter vde-wirefilter
need curl curl
for package in "$@"; do need "$package" "$package"; done
"$PYTHON" -c 'import ensurepip' 2>/dev/null || missing="$missing $(basename "$PYTHON")-venv"

if [ -n "$missing" ]; then
    if ! command -v apt-get >/dev/null; then
        echo "Install your system's equivalents of these Debian packages:$missing" >&2
        exit 2
    fi
    if [ "$(id -u)" != 0 ]; then
        echo "Installing$missing needs root: run 'sudo make setup'." >&2
        exit 2
    fi
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -qq --yes --no-install-recommends $missing
fi

if ! "$PYTHON" -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
    echo "Flowhelm needs Python 3.11 or newer, and $PYTHON is older: run 'make PYTHON=python3.11 ...'." >&2
    exit 2
fi
