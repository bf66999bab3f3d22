"""Runs the examples of the README and of docs/ as they stand, and follows their links."""

import os
import re
import shlex
import subprocess
import sys
from itertools import takewhile

import pytest

import doc_examples
from common import ROOT, hub_file, output_of, pumice_command
from tools import commands
from tools.workspace import BUILD

pytestmark = pytest.mark.thorough

# test_install.py installs in these ways, test_ray.py has a cluster, and test_libraries.py has ultralytics.
TESTED_ELSEWHERE = re.compile(r"^pip install |^cmake |import pumice.ray| yolo predict ")
SLOW = re.compile(r"^pumice (tune|doctor|bench Xenova)|python bench/|import torch", re.MULTILINE)
# Commands that build, or time large models, take minutes or hours. So only their arguments are checked.
UNTIL_ARGUMENTS_ARE_PARSED = """
import argparse, os, runpy, sys
parse = argparse.ArgumentParser.parse_args
def parse_and_exit(*arguments):
    parse(*arguments)
    sys.exit(0)
argparse.ArgumentParser.parse_args = parse_and_exit
del sys.argv[0]
sys.path.insert(0, os.path.dirname(sys.argv[0]))
runpy.run_path(sys.argv[0], run_name="__main__")
sys.exit("it parsed no arguments")
"""


def cases(examples):
    return [
        pytest.param(each, id=str(each), marks=[pytest.mark.slow] if SLOW.search(each.text) else [])
        for each in {each.text: each for each in examples}.values()
        if not TESTED_ELSEWHERE.search(each.text)
    ]


def python_for(example):
    return (
        os.environ.get("PUMICE_TORCH_PYTHON", sys.executable) if SLOW.search(example.text) else sys.executable
    )


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("examples")
    doc_examples.write_files(folder)
    # The build's package is not installed, so PyTorch would not find its backend.
    (installed := folder / "pumice-0.dist-info").mkdir()
    (installed / "METADATA").write_text("Name: pumice\nVersion: 0\n")
    (installed / "entry_points.txt").write_text(
        "[torch_dynamo_backends]\npumice = pumice._torch:compile_graph\n"
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PUMICE_FALLBACK", "0")  # Or the stand-in would pass over a software driver.
        yield folder


def test_every_block_is_in_a_language_that_is_run_or_is_plain_text():
    languages = {language for page in doc_examples.PAGES for language, _ in doc_examples.fenced_blocks(page)}
    assert languages == {"", "sh", *doc_examples.OPENINGS}


@pytest.mark.parametrize("example", cases(doc_examples.programs("python")))
def test_python(folder, example):
    output_of(python_for(example), "-c", example.text, cwd=folder)


@pytest.mark.parametrize("example", cases(doc_examples.commands()))
def test_command(folder, tmp_path, monkeypatch, example):
    words = shlex.split(example.text, comments=True)
    variables = dict(word.split("=", 1) for word in takewhile(lambda word: "=" in word, words))
    program, *arguments = words[len(variables) :]
    if "Xenova/all-MiniLM-L6-v2" in arguments:
        hub_file("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    if program == "./dev":
        monkeypatch.chdir(folder)
        monkeypatch.setattr(sys, "argv", [program, *arguments])
        commands.parse_arguments()
    elif program == "python" and arguments[0].startswith("bench/"):
        output_of(python_for(example), "-c", UNTIL_ARGUMENTS_ARE_PARSED, *arguments, cwd=ROOT)
    else:
        if arguments[0] in ("tune", "doctor"):
            variables["PUMICE_CACHE_DIR"] = tmp_path  # Other tests must not get these tiles.
        command = {"pumice": pumice_command(), "python": [sys.executable]}.get(program, [ROOT / program])
        output_of(*command, *arguments, cwd=folder, **variables)


@pytest.mark.parametrize(
    ("language", "flags"), [("c", ["-xc", "-std=c99"]), ("cpp", ["-xc++", "-std=c++20"])]
)
def test_c_and_cpp(folder, tmp_path, language, flags):
    """An example is the body of `main`. All are built as one program, since their headers take seconds."""
    examples = doc_examples.programs(language)
    include = re.compile(r"^#include .*\n", re.MULTILINE)
    source = "#include <stdlib.h>\n" + "".join(
        line for each in examples for line in include.findall(each.text)
    )
    source += "int main(int count, char** words) {\n  switch (atoi(words[count - 1])) {\n"
    for number, each in enumerate(examples):
        body = include.sub("\n", each.text)
        source += f'case {number}: {{\n#line {each.line} "{each.page}"\n{body}return 0; }}\n'
    source += "  }\n  return 2;\n}\n"

    program = tmp_path / "examples"
    libraries = [f"-L{BUILD}", f"-Wl,-rpath,{BUILD}", "-lpumice", "-pthread"]
    command = [os.environ.get("CXX", "c++"), *flags, f"-I{ROOT / 'include'}", "-", *libraries, "-o", program]
    built = subprocess.run(command, input=source, capture_output=True, text=True, check=False)
    assert built.returncode == 0, built.stderr
    for number in range(len(examples)):
        output_of(program, number, cwd=folder)


@pytest.mark.parametrize("page", [*doc_examples.PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    def prose(file):
        return re.sub(r"```.*?```", "", file.read_text("utf-8"), flags=re.DOTALL)

    def anchors(file):
        headings = re.findall(r"^#+ (.*)", prose(file), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

    links = re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", re.sub(r"`[^`\n]*`", "", prose(page)))
    targets = [(page.parent / path if path else page, anchor) for path, anchor in links]
    assert [
        (file, anchor)
        for file, anchor in targets
        if not file.exists() or (anchor and anchor not in anchors(file))
    ] == []
