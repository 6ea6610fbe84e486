"""Runs the `flowhelm` command in this process, where its errors arrive as exceptions."""

import json

from typer.testing import CliRunner

from flowhelm.cli.main import _overview


def run(*arguments, status=0):
    result = CliRunner().invoke(_overview(), list(map(str, arguments)), prog_name="flowhelm", catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def records(*arguments):
    return [json.loads(line) for line in run(*arguments, "--json").stdout.splitlines()]
