#!/bin/sh
# Installs the Debian or Ubuntu packages that the testbed lacks. Does nothing when all are there.
# Each argument is one more package, as PROGRAM=PACKAGE or as the name of both.
# Those after --optional are left out where apt does not have them.
set -eu

SYSTEM_PATH=${SYSTEM_PATH-/usr/sbin:/sbin}  # Where the programs are that a plain user's PATH lacks.

fail() { echo "$*" >&2; exit 2; }
has() { PATH="$PATH:$SYSTEM_PATH" command -v "$1" >/dev/null; }
need() { has "$1" || missing="$missing $2"; }

# The second argument says what to do about an unfit Python.
check_python() {
    has "$1" || fail "Flowhelm needs Python 3.11 or newer, and there is no $1. $2"
    version=$("$1" -c 'import platform; print(platform.python_version())')
    case $version in
    [12].* | 3.[0-9].* | 3.10.*) fail "Flowhelm needs Python 3.11 or newer, and $1 is $version. $2" ;;
    *[a-z]*) fail "$1 is $version, a pre-release. Flowhelm needs a final one: torch crashes on 3.11.0rc1. $2" ;;
    esac
}
OTHER_PYTHON="Install a final release of 3.11 or newer, and run 'make PYTHON=/path/to/python ...'."

# Only a missing python3 is left for apt to install: Ubuntu 22.04's python3.11 is a release candidate.
if [ "$PYTHON" != python3 ] || has python3; then check_python "$PYTHON" "$OTHER_PYTHON"; fi
if [ -x .venv/bin/python ]; then check_python .venv/bin/python "Remove .venv, and run make again."; fi

missing= optional= is_optional=
need ovs-vswitchd openvswitch-switch
need mnexec mininet
need ifconfig net-tools
need tc iproute2
need ethtool ethtool
need ping iputils-ping
need iperf3 iperf3
need tcpdump tcpdump
need unshare util-linux
need curl curl
for argument in "$@"; do
    if [ "$argument" = --optional ]; then
        is_optional=yes
    elif [ -z "$is_optional" ]; then
        need "${argument%=*}" "${argument#*=}"
    elif ! has "${argument%=*}"; then
        optional="$optional ${argument#*=}"
    fi
done
"$PYTHON" -c 'import ensurepip' 2>/dev/null || missing="$missing ${PYTHON##*/}-venv"

if [ -n "$missing" ]; then
    has apt-get || fail "Install your system's equivalents of these Debian packages:$missing"
    [ "$(id -u)" = 0 ] || fail "Installing$missing needs root: run 'sudo make setup'."
fi
if [ -n "$missing$optional" ] && has apt-get; then
    apt-get update -qq
fi
for package in $optional; do
    if apt-get install --simulate "$package" >/dev/null 2>&1; then
        missing="$missing $package"
    else
        echo "Going on without $package, which apt cannot install here." >&2
    fi
done
if [ -n "$missing" ]; then
    DEBIAN_FRONTEND=noninteractive apt-get install -qq --yes --no-install-recommends $missing
    check_python "$PYTHON" "$OTHER_PYTHON"
fi
