"""The manual's links and repository paths exist, and the tutorial's commands work."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
CODE_BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```", re.DOTALL | re.MULTILINE)
RELATIVE_LINK = re.compile(r"\]\((?!\w+:)([^)#]*)(?:#([^)]*))?\)")
REPOSITORY_PATH = re.compile(
    r"(?<![\w/.-])(?:benchmarks|config|docs|examples|harness|protocol|pyschedd|storage|tests)/[\w/.*-]*[\w*]"
)

for_each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def read_prose(page):
    return CODE_BLOCK.sub("", page.read_text())


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", read_prose(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@for_each_page
def test_relative_links_resolve(page):
    broken_links = []
    for path, anchor in RELATIVE_LINK.findall(read_prose(page)):
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in list_anchors(target)):
            broken_links.append((path, anchor))
    assert broken_links == []


@for_each_page
def test_repository_paths_exist(page):
    assert [path for path in REPOSITORY_PATH.findall(page.read_text()) if not any(ROOT.glob(path))] == []


def test_readme_links_to_every_page():
    linked_pages = {ROOT / path for path, _ in RELATIVE_LINK.findall(read_prose(ROOT / "README.md"))}
    assert set(ROOT.glob("docs/**/*.md")) - linked_pages == set()


def test_tutorial_commands_print_the_documented_output(tmp_path):
    blocks = CODE_BLOCK.findall((ROOT / "docs/tutorial/first-jobs.md").read_text())
    script = "".join(text for language, text in blocks if language == "sh")
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    result = subprocess.run(
        ["bash", "-ec", f"trap 'pyschedd stop --fast --dir pool' ERR\n{script}"],
        cwd=tmp_path,
        env=environment,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    output = re.sub(r"\(by user .*\)", "(by user ada)", result.stdout)
    assert "sleep.sub:3" in output
    for language, text in blocks:
        if language == "text":
            assert text in output
