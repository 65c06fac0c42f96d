"""The live heat map's frames a second in Chromium, and what it costs the solver.

    python benchmarks/live_view.py [--seconds 5] [--repeats 3] [--json]

The solver relaxes 512 x 512 points in a real JupyterLab: unseen, under the panel, and under a
matplotlib figure that is redrawn as fast as it can be. It needs chromium, and the `test` extra.

The cost beyond the browser's own share is measured in two ways. Directly: a bare websocket client
takes the browser's place, and asks the same server for the same pictures. And by taking away what
the solver loses while the page alone paints such pictures, with nothing sent to it. That is an
upper bound: it counts as ours the browser's work on the messages, and Playwright's copy of each.
"""

import argparse
import json
import os
import shutil
import sys
import tempfile
import uuid
from pathlib import Path
from statistics import median

import websocket
from jupyter_server.services.kernels.connection.base import (
    deserialize_msg_from_ws_v1,
    serialize_msg_to_ws_v1,
)

import diel_ipy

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
PAINT = """(cell, [source, rate, seconds]) => {
    const Stage = new Function(`${source}; return Stage`)();
    const stage = new Stage(new DataView(Uint8Array.from({ length: 768 }, (_, n) => n / 3).buffer));
    const picture = document.createElement("div");
    picture.className = "diel diel-picture";
    picture.append(stage.canvas, stage.svg);
    cell.append(picture);
    const frames = [0, 1].map((k) => Uint8Array.from({ length: 256 ** 2 }, (_, n) => n % 256 + k));
    let step = 0, line;
    const paint = () => {
        if (step % 9 == 0) {
            const point = (_, n) => n % 2 ? n / 2 + step % 7 : 520 + n;
            line = ["line", Array.from({ length: 260 }, point), "blue", 2.5];
        }
        const title = ["text", [16, 20], `step ${step++}`, "ink", 22, "start", "plain"];
        const images = [[44, 44, 336, 336, 256, 256, frames[step % 2], [0, 252]]];
        stage.show({ height: 392, marks: [title, line], images });
    };
    const timer = setInterval(paint, 1000 / rate);
    setTimeout(() => clearInterval(timer), 1000 * seconds);
}"""
CHANNELS = """() => {
    const { id, serverSettings } = jupyterapp.shell.currentWidget.sessionContext.session.kernel;
    return `${serverSettings.wsUrl}api/kernels/${id}/channels?token=${serverSettings.token}`;
}"""
WIDGET = "application/vnd.jupyter.widget-view+json"
PROTOCOL, AHEAD = "v1.kernel.websocket.jupyter.org", 6
VIEWS = ("none", "panel", "page alone", "matplotlib")


def one_round(notebook, seconds):
    found = {}
    for view in VIEWS:
        found[view] = trial(notebook, view, seconds, found.get("panel", [0])[0])
    return list(found.values())


def trial(notebook, view, seconds, rate):
    """Return the frames and the steps a second. `rate` is for the page alone."""
    notebook.clear()
    cell = notebook.start(f"measure({view!r}, {seconds + 0.5})")
    cell.get_by_text("measuring").wait_for()
    cell.scroll_into_view_if_needed()
    if view == "page alone":
        source = (Path(diel_ipy.__file__).parent / "views" / "scene.js").read_text()
        cell.evaluate(PAINT, [source, rate, seconds + 0.5])
    frames = cell.evaluate(COUNT, seconds)
    # JupyterLab adds a line to a stream some time after the cell has ended.
    printed = notebook.finish(cell).locator("[data-mime-type$='stdout']", has_text="rate")
    return frames, json.loads(printed.text_content().split()[-1])


def without_a_browser(address, code):
    """Run `code` in a kernel, and answer as panel.js does. Return the frames, and the output."""
    socket = websocket.create_connection(address, subprotocols=[PROTOCOL])
    pictures, printed, told = 0, "", -AHEAD

    def send(kind, content):
        header = {"msg_id": uuid.uuid4().hex, "msg_type": kind, "session": "bare", "version": "5.3"}
        parts = [json.dumps(part).encode() for part in (header, {}, {}, content)]
        socket.send_binary(serialize_msg_to_ws_v1(parts, "shell"))
        return header["msg_id"]

    def tell(comm, **words):
        data = {"method": "custom", "content": {**words, "zoom": 1}}
        send("comm_msg", {"comm_id": comm, "data": data})

    request = send("execute_request", {"code": code, "silent": False, "allow_stdin": True})
    while True:
        header, parent, _, content = map(
            json.loads, deserialize_msg_from_ws_v1(socket.recv())[1][:4]
        )
        kind = header["msg_type"]
        if kind == "display_data" and (view := content["data"].get(WIDGET)):
            tell(view["model_id"], kind="hello")
        elif kind == "comm_msg" and content["data"].get("method") == "custom":
            sent = content["data"]["content"]
            pictures += ("measuring" in printed) * len(sent["pictures"])
            if sent["serial"] >= told + AHEAD - 2:
                told = sent["serial"]
                tell(content["comm_id"], kind="drawn", serial=told, ahead=AHEAD)
        elif kind == "stream":
            printed += content["text"]
        elif content.get("execution_state") == "idle" and parent.get("msg_id") == request:
            socket.close()
            return pictures, printed


def direct_cost(address, seconds, repeats):
    """Return the median frames a second, and the solver's losses, with no browser at all."""
    rates, losses = [], []
    for _ in range(repeats):
        _, unseen = without_a_browser(address, f"measure('none', {seconds})")
        pictures, seen = without_a_browser(address, f"measure('panel', {seconds})")
        rates.append(pictures / seconds)
        losses.append(1 - float(seen.split()[-1]) / float(unseen.split()[-1]))
    return median(rates), losses


def cores():
    return len(os.sched_getaffinity(0))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seconds", type=float, default=5)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--workers", type=int, default=min(cores(), 4))
    parser.add_argument("--json", action="store_true", help="end with each repeat's figures")
    given = parser.parse_args()
    chromium = shutil.which("chromium") or sys.exit("chromium is not installed.")
    with (
        tempfile.TemporaryDirectory() as folder,
        serve(Path(folder), chromium) as server,
        server.notebook("live.ipynb") as notebook,
    ):
        notebook.run(SET_UP.replace("WORKERS", str(given.workers)))
        rounds = [one_round(notebook, given.seconds) for _ in range(given.repeats)]
        address = notebook.page.evaluate(CHANNELS)
        home = notebook.page.url
        notebook.page.goto("about:blank")
        rate, losses = direct_cost(address, given.seconds, given.repeats)
        notebook.open(home)
    medians = [list(map(median, zip(*trials, strict=True))) for trials in zip(*rounds, strict=True)]
    costs = {view: 1 - row[1] / medians[0][1] for view, row in zip(VIEWS, medians, strict=True)}
    print(f"512 x 512 on {given.workers} workers and {cores()} cores; medians of {given.repeats}")
    print("view        frames/s   steps/s   cost")
    for view, (frames, steps) in zip(VIEWS, medians, strict=True):
        print(f"{view:10}{frames:10.1f}{steps:10,.0f}{costs[view]:7.0%}")
    print(f"the panel less the page alone: {costs['panel'] - costs['page alone']:.0%}")
    spread = f"{min(losses):.0%} to {max(losses):.0%}"
    print(f"with no browser, at {rate:.1f} frames/s: {median(losses):.0%} ({spread})")
    if given.json:
        panel, figure = ([one[VIEWS.index(view)][0] for one in rounds] for view in VIEWS[1::2])
        bound = [(alone[1] - seen[1]) / unseen[1] for unseen, seen, alone, _ in rounds]
        rates = {"frames": panel, "matplotlib_frames": figure}
        print(json.dumps({**rates, "cost": losses, "cost_upper_bound": bound}))


if __name__ == "__main__":
    main()
