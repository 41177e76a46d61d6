"""The manual's commands parse, its Python runs, and its links lead somewhere."""

import re
import shlex
from importlib import import_module
from pathlib import Path

import pytest

from tgs import cli, train

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, *languages):
    found = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)
    return [text for language, text in found if language in languages]


def commands():
    for page in PAGES:
        for line in "\n".join(blocks(page, "", "sh")).replace("\\\n", " ").splitlines():
            if match := re.search(r"(?:^|/|-m )tgs[ .](\w+) (--.*)", line):
                yield pytest.param(match[1], shlex.split(match[2], comments=True), id=match[0])


class Parsed(Exception):
    pass


@pytest.mark.parametrize(("command", "flags"), list(commands()))
def test_a_command_takes_the_flags_shown(command, flags, monkeypatch):
    def parse_and_stop(*arguments, parse=cli.parse):
        raise Parsed(parse(*arguments))

    monkeypatch.setattr(cli, "parse", parse_and_stop)
    monkeypatch.setattr(train, "detect_layout", lambda _: "n3dv")
    with pytest.raises(Parsed):
        import_module(f"tgs.{command}").main(flags)


def test_the_python_examples_run(cpu, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    train.main(["--data", "demo:cameras=4,frames=4,size=32x24", "--steps", "20"])
    examples = blocks(ROOT / "docs" / "python.md", "python")
    assert len(examples) == 2
    for example in examples:
        names = {}
        exec(example, names)
        assert names["image"].alpha.max() > 0.5


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, _, anchor in (
        link.partition("#")
        for link in re.findall(r"\]\((?!http)([^)]+)\)", page.read_text("utf-8"))
    ):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings
            ]
