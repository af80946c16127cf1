"""Runs the manual's examples, each page in order against an empty server.

Every ```python block runs, and every ```sh block that is all curl commands. A comment after a
command is its expected reply.
"""

import importlib.util
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(sh|python)\n(.*?)^```", re.MULTILINE | re.DOTALL)
COMMAND = re.compile(r"(curl .*\n(?: .*\n)*)(?:# (.*)\n)?")
LINK = re.compile(r"\]\((?!https?:)([^)#]*)(?:#([^)]*))?\)")


def blocks(page, language):
    found = [text for kind, text in BLOCK.findall(page.read_text()) if kind == language]
    return [text for text in found if language == "python" or not COMMAND.sub("", text).strip()]


def run_curl(command, expected, folder):
    ended = subprocess.run(["sh", "-c", command], cwd=folder, capture_output=True, check=True)
    if expected:
        assert json.loads(ended.stdout) == json.loads(expected), command
    else:
        assert b'"error"' not in ended.stdout, command


# The op reference is made by running its examples, each on fresh variables.
WITH_EXAMPLES = [p for p in PAGES if p.name != "ops.md" and blocks(p, "sh") + blocks(p, "python")]


@pytest.mark.parametrize("page", WITH_EXAMPLES, ids=lambda page: page.name)
def test_examples(page, start_server, tmp_path):
    server = start_server("--data-dir", tmp_path / "data")

    def pointed(text):
        return re.sub(r"(localhost|127\.0\.0\.1):8470", "{}:{}".format(*server.address), text)

    for command, expected in COMMAND.findall(pointed("".join(blocks(page, "sh")))):
        run_curl(command, expected, tmp_path)
    program = pointed("\n".join(blocks(page, "python")))
    if "import torch" in program and not importlib.util.find_spec("torch"):
        pytest.skip("the Python examples need PyTorch")
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in LINK.findall(page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w-]", "", h.lower().replace(" ", "-")) for h in headings]
