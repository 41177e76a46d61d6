"""The manual's commands and Python run, on tiny stand-ins, and its links lead somewhere."""

import json
import re
import runpy
import shlex
import shutil
import sys
from dataclasses import fields, is_dataclass, replace
from importlib import import_module
from pathlib import Path
from typing import get_type_hints
from urllib.request import ProxyHandler, build_opener

import imageio.v3 as iio
import numpy as np
import pytest
import torch

import tgs
from tests.data import rigs
from tests.formats.samples import camera_at, played
from tgs import __main__ as program
from tgs import cli, train
from tgs.formats.cameras import from_3dgs_json

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
COMMAND = re.compile(r"(?:^|/|-m )tgs[ .](\w+) (--.*)")
ONLY_PARSED = re.compile(r"torchrun|--lpips|--masks raft|--backend (?!cpu)")
"""These need other processes, a download or a GPU."""

DEMO = "demo:cameras=4,frames=4,size=32x24"
SMALLER = {"--frames": "0 2", "--freeze": "1", "--size": "32 24", "--workloads": "tiny"}
"""Where a command has one of these flags, it gets this value instead."""
APPENDED = {
    "bench": "--steps 2 --frames 2",
    "check": "--cache-dir ../cache",
    "export": "--steps 5",
    "train": "--steps 20 --cache-dir ../cache --viewer.port 0",
    "view": "--port 0",
}
PROMISED = {
    "calibrate": ["{videos}/sparse/0/*"],
    "check": ["runs/*-rig.png"],
    "eval": ["{model}/eval/scores.png", "{model}/eval/sheet.png"],
    "train": ["**/model.safetensors", "**/metrics.json", "**/preview.mp4", "**/config.toml"],
}
"""Besides what `--out` and `--json` name."""


def blocks(*languages):
    for page in PAGES:
        found = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)
        yield from (text for language, text in found if language in languages)


def shell_lines():
    lines = "".join(blocks("", "sh")).replace("\\\n", " ").replace("&&", "\n").splitlines()
    return sorted({" ".join(line.partition("#")[0].split()) for line in lines})


COMMANDS = [line for line in shell_lines() if COMMAND.search(line)]


def split(line):
    name, flags = COMMAND.search(line).groups()
    return name, shlex.split(flags)


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("originals")
    train.main(["--data", DEMO, "--steps", "20", "--backend", "cpu", "--out", str(folder / "run")])
    rigs.write_n3dv(folder / "dataset", rigs.rig(4), frames=2, textured=True)
    wide = [replace(cam, lens=(170, 170, 160, 120)) for cam in rigs.rig(4, (320, 240))]
    rigs.write_videos(folder / "videos", wide, frames=1, textured=True)
    return folder


@pytest.fixture
def workplace(cpu, tmp_path, monkeypatch):
    folder = tmp_path / "work"
    folder.mkdir()
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def served(monkeypatch):
    """The page of each viewer that was opened. `tgs view` ends instead of waiting for Ctrl-C."""
    viewer, pages = pytest.importorskip("tgs.viewer.server").Viewer, {}

    def visit(self, *arguments, **keywords):
        if self not in pages:
            with build_opener(ProxyHandler({})).open(self.url) as response:
                pages[self] = response.read()

    monkeypatch.setattr(viewer, "update", visit)
    monkeypatch.setattr(viewer, "serve_while", visit)
    return pages


def lay_out_inputs(given, originals):
    """Put a stand-in wherever the command expects to find something. Returns flags to add."""
    if given.get("--path", "").endswith(".json"):
        Path(given["--path"]).write_text(next(b for b in blocks("json") if "keyframes" in b))
    if given.get("--data", "").startswith("demo"):
        return ["--data", DEMO]
    stand_ins = {"--model": "run", "--init": "run", "--data": "dataset", "--videos": "videos"}
    for flag, original in stand_ins.items():
        if flag in given:
            shutil.copytree(originals / original, given[flag])
    return []


def check_file(path, command):
    """It opens as what its name says, and is not blank."""
    match path.suffix:
        case ".safetensors" | ".tgs" | ".ply":
            model = tgs.load(path)
            assert model.render(next(iter(model.cameras.values()))).alpha.max() > 0.1
        case ".splatv":
            camera = from_3dgs_json(
                played(path, 0.5, camera_at(0, 0, -3), (0, 0, 0))[0]["cameras"][0]
            )
            assert played(path, 0.5, camera, (0, 0, 0))[1].std() > 0.01
        case ".mp4" | ".png":
            assert iio.imread(path, plugin="pyav" if path.suffix == ".mp4" else "pillow").std() > 1
        case ".json" if command == "bench":
            assert (
                min(each["fps"] for each in json.loads(path.read_bytes())["results"].values()) > 0
            )
        case ".json" if command == "eval" or path.name == "metrics.json":
            scores = json.loads(path.read_bytes())
            assert 5 < scores["psnr"] < 60 and 0 < scores["ssim"] < 1


@pytest.mark.parametrize("line", [line for line in COMMANDS if not ONLY_PARSED.search(line)])
def test_a_command_does_what_it_promises(line, originals, workplace, request, monkeypatch):
    name, flags = split(line)
    given = dict(zip(flags, [*flags[1:], ""], strict=True))
    flags += lay_out_inputs(given, originals)
    flags += [word for flag in SMALLER if flag in given for word in (flag, *SMALLER[flag].split())]
    monkeypatch.setattr(sys, "argv", ["tgs", name, *flags, *APPENDED.get(name, "").split()])
    pages = request.getfixturevalue("served") if name == "view" or "--view" in given else None
    inputs = set(workplace.rglob("*"))

    program.main()

    written = {path for path in workplace.rglob("*") if path.is_file()} - inputs
    for flag in given.keys() & {"--out", "--json"}:
        assert any(path.is_relative_to(workplace / given[flag]) for path in written)
    for pattern in PROMISED.get(name, ()):
        assert written & set(workplace.glob(pattern.format(**{f[2:]: given[f] for f in given})))
    for path in written:
        check_file(path, name)
    if pages is not None:
        (page,) = pages.values()
        assert b"<html" in page


class Parsed(Exception):
    pass


@pytest.mark.parametrize("line", [line for line in COMMANDS if ONLY_PARSED.search(line)])
def test_a_command_that_cannot_run_here_takes_the_flags_shown(line, monkeypatch):
    def parse_and_stop(*arguments, parse=cli.parse):
        raise Parsed(parse(*arguments))

    name, flags = split(line)
    monkeypatch.setattr(cli, "parse", parse_and_stop)
    monkeypatch.setattr("tgs.runs.options.detect_layout", lambda _: "n3dv")
    with pytest.raises(Parsed):
        import_module(f"tgs.{name}").main(flags)


def flags_of(options, prefix="--"):
    """The flags of an options class, and the names of its groups."""
    types = get_type_hints(options)
    for field in fields(options):
        yield (flag := prefix + field.name.replace("_", "-"))
        if is_dataclass(types[field.name]):
            yield from flags_of(types[field.name], f"{flag}.")


def test_flags_that_the_text_mentions_exist():
    """In `tgs NAME --flag` or `NAME --flag` it is that command's, and in `--flag` anyone's."""
    known = {
        name: set(flags_of(getattr(import_module(f"tgs.{name}"), f"{name.title()}Options")))
        for name in program.COMMANDS
    }
    known[""] = set().union(*known.values())
    text = " ".join(page.read_text("utf-8") for page in PAGES)
    mentions = {
        (name, flag)
        for name, flags in re.findall(rf"`(?:(?:tgs )?({'|'.join(known)}) )?(--[^`]*)`", text)
        for flag in re.findall(r"--(?!help|plugin)[\w-]+(?:\.[\w-]+)*", flags)
    }
    assert len(mentions) > 50
    # The keys of tables such as the rates depend on the method.
    unknown = {(name, flag) for name, flag in mentions if flag not in known[name]}
    assert not {each for each in unknown if not each[1].startswith(("--rates.", "--static-rates."))}


def test_the_tools_that_are_shown_exist():
    tools = re.findall(r"python (?:-m )?tools[./](\w+)", "\n".join(shell_lines()))
    assert tools and set(tools) <= {path.stem for path in (ROOT / "tools").iterdir()}


def results_in(values):
    """What a block has computed, as arrays. Its images and models must not be blank."""
    for value in values:
        if isinstance(value, tgs.Model):
            value = value.render(next(iter(value.cameras.values())))
        if isinstance(value, tgs.Image):
            assert value.alpha.max() > 0.5
            value = value.color
        if isinstance(value, torch.Tensor):
            yield value.detach().cpu().numpy()
        elif isinstance(value, np.ndarray):
            yield value


@pytest.mark.parametrize("source", list(blocks("python")), ids=lambda source: source[-40:].strip())
def test_python_runs(source, originals, workplace):
    """A block that imports nothing is a part of the reader's own program, and only compiles."""
    code = compile(source, "the manual", "exec")
    for run in re.findall(r'tgs\.load\("(.*?)"', source):
        shutil.copytree(originals / "run", run)
    if "import " in source:
        names = {}
        exec(code, names)
        results = list(results_in(names.values()))
        assert results, "the block leaves no image, array or model to look at"
        for result in results:
            assert result.size and np.isfinite(result).all()
        assert any(result.std() > 0 for result in results)


@pytest.mark.parametrize("script", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_an_example_runs(script, originals, workplace, capsys, monkeypatch):
    monkeypatch.setattr(sys, "argv", [script.name, str(originals / "run"), "out.png"])
    runpy.run_path(str(script), run_name="__main__")
    printed = capsys.readouterr().out
    assert printed and "nan" not in printed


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
