"""What the pages name in passing exists: commands, options, benchmarks, files and headings."""

import re
import shlex

import pytest

from flowhelm.cli.main import load_command
from tests.manual.pages import PAGES, ROOT, prose

pytestmark = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def test_commands_and_their_options_exist(page):
    for text in re.findall(r"`flowhelm ([a-z][^`]*)`", prose(page)):
        name, *words = shlex.split(text.partition(" -- ")[0])
        command = load_command(name)
        while hasattr(command, "commands") and words and not words[0].startswith("-"):
            command = command.commands[words.pop(0)]
        options = {option for parameter in command.params for option in (*parameter.opts, *parameter.secondary_opts)}
        assert {word for word in words if word.startswith("--")} <= {*options, "--help"}, text
    for name, arguments in re.findall(r"python -m benchmarks\.(\w+)([^`\n]*)", page.read_text()):
        source = (ROOT / f"benchmarks/{name}.py").read_text().replace("_", "-")
        assert all(option in source for option in re.findall(r"--([\w-]+)", arguments)), arguments


def test_links_lead_somewhere(page):
    for file, heading in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / file if file else page
        assert target.exists(), file
        if heading:
            titles = re.findall(r"^#+ (.*)", prose(target), re.MULTILINE)
            assert heading in {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}
