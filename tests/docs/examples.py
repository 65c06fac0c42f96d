"""The fenced blocks of the manual and the README.

Blocks of `python` are cells, and those of `sh` are scripts. A comment on the line above a block
changes what is done with it:

    <!-- file: NAME -->       It is written to that file.
    <!-- output -->           Each of its lines is among what the block before it printed.
    <!-- raises -->           It ends in one of our errors, which counts as printed.
    <!-- not run: REASON -->  It is only parsed.
"""

import re
from typing import NamedTuple

from support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
_BLOCK = re.compile(
    r"^(?:<!-- (?P<mark>[a-z ]+)(?:: (?P<detail>[^\n]+))? -->\n)?"
    r"```(?P<language>\w*)\n(?P<text>.*?)^```$",
    re.MULTILINE | re.DOTALL,
)


class Example(NamedTuple):
    place: str
    mark: str
    detail: str
    language: str
    text: str


def examples(page):
    text = page.read_text(encoding="utf-8")
    for found in _BLOCK.finditer(text):
        line = text.count("\n", 0, found.start("language")) + 1
        yield Example(f"{page.name}:{line}", **found.groupdict(""))
