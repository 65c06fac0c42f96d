"""The live heat map's frames a second in Chromium, and what it costs the solver.

    python benchmarks/live_view.py [--seconds 5] [--repeats 3]

The solver relaxes 512 x 512 points in a real JupyterLab: unseen, under the panel, and under a
matplotlib figure that is redrawn as fast as it can be. It needs chromium, and the `test` extra.
"""

import argparse
import contextlib
import json
import os
import shutil
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import psutil

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from browser.lab import serve

SET_UP = """
import io, json, time
import matplotlib.pyplot as plt
from IPython.display import Image
import diel_ipy as dl
from diel_ipy import jacobi, views

cluster = dl.Cluster(WORKERS).start()

def progress(run):
    run.field("temperature")
    return run.mirror.whole_fields["temperature"].step, time.perf_counter()

def redrawing(run):
    figure, axes = plt.subplots()
    plt.close(figure)
    image, handle = axes.imshow(run.field("temperature"), "inferno"), display(display_id=True)
    figure.colorbar(image)
    handle.display("")

    def redraw():
        image.set_data(run.field("temperature"))
        axes.set_title(f"step {run.mirror.whole_fields['temperature'].step}")
        figure.savefig(file := io.BytesIO(), format="png")
        handle.update(Image(file.getvalue()))

    return redraw

def measure(view, seconds):
    grid = jacobi.plate("spots", 512)
    run = jacobi.submit(cluster, grid, WORKERS, 0, max_steps=10**9, quiet=True).run
    while not run.mirror.fields.get("temperature"):
        run.mirror.over and run.wait()
        time.sleep(0.05)
    tick = redrawing(run) if view == "matplotlib" else lambda: time.sleep(0.1)
    if view == "panel":
        display(views.Field(run))
    time.sleep(1)
    print("measuring", flush=True)
    first, began = progress(run)
    while time.perf_counter() < began + seconds:
        tick()
    last, ended = progress(run)
    run.cancel()
    print("rate", json.dumps((last - first) / (ended - began)))
"""

COUNT = """(cell, seconds) => new Promise((resolve) => {
    const seen = new Set(), end = performance.now() + 1000 * seconds;
    new MutationObserver(() => {
        const texts = [...cell.querySelectorAll("text")].map((text) => text.textContent);
        const step = texts.find((text) => /^step /.test(text));
        const shown = step ?? cell.querySelector(".jp-RenderedImage img")?.src;
        if (shown && performance.now() < end) seen.add(shown);
    }).observe(cell, { childList: true, subtree: true });
    setTimeout(() => resolve(seen.size / seconds), 1000 * seconds);
})"""
VIEWS = ("none", "panel", "matplotlib")


def browser_seconds():
    total = 0.0
    for child in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            total += sum(child.cpu_times()[:2]) if "chrom" in child.name() else 0
    return total


def trial(notebook, view, seconds):
    """Return frames a second, steps a second, and the browser's share of all cores."""
    notebook.clear()
    cell = notebook.start(f"measure({view!r}, {seconds + 0.5})")
    cell.get_by_text("measuring").wait_for()
    cell.scroll_into_view_if_needed()
    used, began = browser_seconds(), time.perf_counter()
    frames = cell.evaluate(COUNT, seconds)
    share = (browser_seconds() - used) / (time.perf_counter() - began) / cores()
    printed = notebook.finish(cell).locator("[data-mime-type$='stdout']").last.text_content()
    return frames, json.loads(printed.split()[-1]), share


def cores():
    return len(os.sched_getaffinity(0))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seconds", type=float, default=5)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--workers", type=int, default=min(cores(), 4))
    given = parser.parse_args()
    chromium = shutil.which("chromium") or sys.exit("chromium is not installed.")
    with (
        tempfile.TemporaryDirectory() as folder,
        serve(Path(folder), chromium) as server,
        server.notebook("live.ipynb") as notebook,
    ):
        notebook.run(SET_UP.replace("WORKERS", str(given.workers)))
        rounds = [[trial(notebook, v, given.seconds) for v in VIEWS] for _ in range(given.repeats)]
    medians = [list(map(median, zip(*trials, strict=True))) for trials in zip(*rounds, strict=True)]
    _, unseen, idle = medians[0]
    print(f"512 x 512 on {given.workers} workers and {cores()} cores; medians of {given.repeats}")
    print("view        frames/s   steps/s   cost   browser's share   cost beyond it")
    for view, (frames, steps, share) in zip(VIEWS, medians, strict=True):
        cost, own = 1 - steps / unseen, share - idle
        print(f"{view:10}{frames:10.1f}{steps:10,.0f}{cost:7.0%}{own:18.0%}{cost - own:17.0%}")


if __name__ == "__main__":
    main()
