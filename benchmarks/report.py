"""Write the figures of `make bench` and `make bench-wide` into docs/speed.md, with a chart."""

import argparse
import json
import re
import sys
from pathlib import Path

from benchmarks.harness.chart import draw
from benchmarks.harness.command import RESULTS, results_file
from benchmarks.harness.figures import HEADINGS, SPEED_UP, Figure, digits
from benchmarks.harness.processes import ROOT

PAGE = ROOT / "docs" / "speed.md"


def figures_of(row):
    return [Figure(**fields) for fields in row["figures"]]


def table(figures):
    rows = [HEADINGS, *(figure.cells() for figure in figures)]
    used = [n for n in range(len(HEADINGS)) if any(row[n] for row in rows[1:])]
    lines = [f"| {' | '.join(row[n] for n in used)} |" for row in rows]
    return "\n".join([lines[0], "|---" * len(used) + "|", *lines[1:]])


def failures(rows):
    errors = {name: row["error"] for name, row in rows.items() if row["error"]}
    return [f"`{name}` could not be measured in full: {error}" for name, error in errors.items()]


def hardware(machine):
    versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
    return (
        f"Measured on {machine['cores']} cores ({machine['processor']}) with"
        f" {machine['memory'] / 2**30:.0f} GiB of memory.\nVersions: {versions}."
    )


def speed_sections(results):
    figures = [figure for row in results["rows"].values() for figure in figures_of(row)]
    lost = [figure for figure in figures if figure.kind == SPEED_UP and figure.value < 1]
    wins = [f"- {one.work}: {one.peer} is {digits(1 / one.value)} times as fast." for one in lost]
    parts = ["![Each ratio, with its must and its aim](images/speed.png)", table(figures)]
    return figures, {
        "machine": hardware(results["machine"]),
        "speed": "\n\n".join(parts + failures(results["rows"])),
        "wins": "\n".join(wins) or "No peer is faster in any row.",
    }


def wide_section(results):
    rows = {name: figures_of(row) for name, row in results["rows"].items() if row["figures"]}
    parts = [f"### `{name}`\n\n{table(figures)}" for name, figures in rows.items()]
    return "\n\n".join(parts + failures(results["rows"]))


def filled(page, sections):
    for name, text in sections.items():
        start, end = f"<!-- {name} -->", f"<!-- /{name} -->"
        if not (found := re.search(f"{start}.*?{end}", page, re.DOTALL)):
            sys.exit(f"The page has no place for a section. Add the lines {start} and {end}.")
        page = f"{page[: found.start()]}{start}\n{text}\n{end}{page[found.end() :]}"
    return page


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.report", description=__doc__)
    parser.add_argument("--results", default=RESULTS, help="the folder of the JSON files")
    parser.add_argument("--page", type=Path, default=PAGE, help="the page to fill in")
    parser.add_argument("--smoke", action="store_true", help="use the figures of a smoke run")
    given = parser.parse_args()
    if given.smoke and given.page.resolve() == PAGE.resolve():
        parser.error(
            "the figures of a smoke run mean nothing. Name a copy of the page with --page."
        )
    speed, wide = (results_file(given.results, name, given.smoke) for name in ("speed", "wide"))
    if not (speed.exists() or wide.exists()):
        parser.error(f"there is no {speed}. Run `make bench` first.")
    sections = {}
    if speed.exists():
        figures, sections = speed_sections(json.loads(speed.read_text()))
        draw(figures, given.page.parent / "images" / "speed.png")
    if wide.exists():
        sections["wide"] = wide_section(json.loads(wide.read_text()))
    given.page.write_text(filled(given.page.read_text(), sections))
    print(f"Wrote {', '.join(sections)} in {given.page}.")


if __name__ == "__main__":
    main()
