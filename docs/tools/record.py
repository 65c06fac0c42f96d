"""Record the README's lesson in a real JupyterLab, as docs/images/lesson.gif: `make recording`."""

import io
import shutil
import sys
import tempfile
from pathlib import Path

from browser.lab import serve
from PIL import Image
from playwright.sync_api import expect
from support import LESSON, ROOT

TARGET = ROOT / "docs" / "images" / "lesson.gif"
CELL = "%diel boundary edges --chain plate\nrun = %diel run --set tolerance=0.001"
FRAMES = 30


def record(notebook):
    """Return pictures of the cell, each with the milliseconds for which it is to be shown."""
    notebook.page.set_viewport_size({"width": 1000, "height": 1300})
    for source in LESSON[:2]:
        notebook.run(source)
    notebook.clear()
    cell = notebook.start(CELL)
    panel = cell.locator(".diel[data-drawn][data-view=field]")
    expect(panel.locator("canvas")).to_be_visible()
    area = cell.bounding_box()

    def picture():
        return Image.open(io.BytesIO(notebook.page.screenshot(clip=area))).convert("RGB")

    live = []
    while panel.get_attribute("data-state") == "running":
        live.append(picture())
    notebook.finish(cell)
    chosen = sorted({place * len(live) // FRAMES for place in range(FRAMES)}) if live else []
    return [*((live[place], 150) for place in chosen), (picture(), 2500)]


def main():
    chromium = shutil.which("chromium") or sys.exit("The recording needs chromium on the PATH.")
    with (
        tempfile.TemporaryDirectory() as folder,
        serve(Path(folder), chromium) as server,
        server.notebook("lesson.ipynb") as notebook,
    ):
        pictures, durations = zip(*record(notebook), strict=True)
    # With one palette, a frame holds only the pixels that have changed.
    palette = pictures[len(pictures) // 2].quantize(255, Image.Quantize.MAXCOVERAGE, kmeans=2)
    first, *rest = (one.quantize(palette=palette, dither=Image.Dither.NONE) for one in pictures)
    first.save(TARGET, save_all=True, append_images=rest, duration=durations, loop=0, optimize=True)
    print(f"{TARGET}: {len(pictures)} frames, {TARGET.stat().st_size // 1000} kB")


if __name__ == "__main__":
    main()
