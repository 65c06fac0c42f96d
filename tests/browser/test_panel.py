"""Every view and control, in a real JupyterLab. The cell blocks, unless a test says otherwise."""

import base64
import io
import json
import re
import socket

from PIL import Image
from playwright.sync_api import expect
from support import LESSON, ROOT, until

ENDLESS = "%diel boundary edges --chain plate\nrun = %diel run --set tolerance=-1"
MARKUP = "<img src=x onerror=alert(1)>"


def panel_of(cell):
    panel = cell.locator(".diel[data-drawn]")
    expect(panel).to_be_visible()
    return panel


def endless_lesson(notebook):
    notebook.run(LESSON[1])
    cell = notebook.start(ENDLESS)
    return cell, panel_of(cell)


def press(panel, name):
    panel.get_by_role("button", name=name, exact=True).click()


def choose(panel, view):
    panel.get_by_role("tab", name=view).click()
    expect(panel).to_have_attribute("data-view", view.lower())


def says(panel, text):
    expect(panel.locator("svg text", has_text=text).first).to_be_attached()


def step(panel):
    label = panel.locator("svg text", has_text=re.compile(r"^step \d")).first
    return int(re.sub(r"\D", "", label.text_content()))


def pixels(panel):
    return panel.locator("canvas").evaluate("(canvas) => canvas.toDataURL()")


def point_at_the_field(panel):
    panel.locator(".diel-picture").hover(position={"x": 90, "y": 80})


def pause(panel):
    """Pause, and wait for the frame at which the ranks hold: after the first, no other is exact."""
    until(lambda: step(panel) > 1, 60)
    press(panel, "Pause")
    expect(panel).to_have_attribute("data-state", "paused")
    point_at_the_field(panel)
    says(panel, re.compile(r"\] = .* on rank"))


def download(panel, button):
    with panel.page.expect_download() as offered:
        press(panel, button)
    return offered.value.path().read_bytes()


def saved_stills(notebook):
    """Return the pictures of the saved notebook, once it holds no widget."""

    def bundles():
        outputs = [output for cell in notebook.saved().cells for output in cell.outputs]
        found = [output.data for output in outputs if output.output_type == "display_data"]
        return found if all(set(data) == {"image/png", "text/plain"} for data in found) else []

    return until(bundles, 60)


def test_the_lesson_runs_as_written_and_leaves_a_picture_and_a_replay(notebook):
    notebook.run(LESSON[0])
    notebook.run(LESSON[1])
    panel = panel_of(notebook.finish(notebook.start(LESSON[2])))
    for text in ("temperature", "step 2,419", "residual 0.009998", "256 x 256 on 4 ranks"):
        says(panel, text)
    assert notebook.run("print(len(blocks), blocks[0].shape)") == "4 (64, 256)"
    [still] = saved_stills(notebook)
    assert "step 2,419" in still["text/plain"]
    assert len(Image.open(io.BytesIO(base64.b64decode(still["image/png"]))).getcolors(10**6)) > 100

    last, replay = pixels(panel), panel.get_by_role("slider", name="Replay")
    replay.press("Home")
    until(lambda: step(panel) == 1 and pixels(panel) != last)
    replay.fill(str(max(int(replay.get_attribute("max")) - 5, 0)))
    press(panel, "Play")
    until(lambda: step(panel) == 2419 and pixels(panel) == last, 60)


def test_the_picture_changes_and_the_buttons_work_while_the_cell_blocks(notebook):
    cell, panel = endless_lesson(notebook)
    seen = set()
    until(lambda: seen.add(pixels(panel)) or len(seen) >= 3)

    pause(panel)
    held = step(panel)
    for taken in (1, 2):
        panel.get_by_role("button", name="Step").press("Enter")
        until(lambda: step(panel) == held + taken)  # noqa: B023
    press(panel, "Resume")
    until(lambda: step(panel) > held + 10)

    panel.get_by_role("slider", name="Speed").press("Home")
    expect(panel).to_contain_text("1 steps/s")
    choose(panel, "Rings")
    says(panel, "is held by the speed limit")
    expect(cell.locator(".jp-InputPrompt")).to_contain_text("*")
    press(panel, "Stop")
    notebook.finish(cell)
    expect(panel).to_have_attribute("data-state", "cancelled")
    assert notebook.run("print(run.state)") == "cancelled"


def test_blocks_come_apart_and_the_teaching_switches_are_marked(notebook):
    cell, panel = endless_lesson(notebook)
    press(panel, "Pull apart")
    pause(panel)
    says(panel, "1 to 2: 2.06 kB")
    press(panel, "Resume")
    expect(panel.get_by_role("alert")).to_have_count(0)
    press(panel, "Teaching")
    panel.get_by_label("Drop a seam").select_option("edges, seam 1")
    says(panel, "dropped: nothing crosses")
    panel.get_by_label("Slow a rank").select_option("plate[3]")
    expect(panel.get_by_role("alert")).to_contain_text(
        "1 of edges is dropped, and plate[3] is slowed"
    )
    panel.get_by_label("Drop a seam").select_option("none")
    says(panel, "1 to 2: 2.06 kB")

    choose(panel, "Traffic")
    says(panel, "Where the time went")
    panel.locator("svg text", has_text=re.compile(r"^[\d.]+ [kM]B$")).first.hover(force=True)
    says(panel, re.compile(r"plate\[\d\] to plate\[\d\]: .* messages"))
    trace = json.loads(download(panel, "Save trace"))
    assert {"plate[3]", "Running"} <= {event["name"] for event in trace["traceEvents"]}
    press(panel, "Stop")
    notebook.finish(cell)
    assert notebook.run("print(run)").count("teaching switch") == 2
    assert "Teaching switch" in saved_stills(notebook)[0]["text/plain"]


def test_a_modules_slider_reaches_it_and_its_fields_can_be_chosen_and_saved(notebook):
    cell = notebook.start(f"""%%diel run --size 2
for step in diel.steps():
    level = diel.control("level", 5, 0, 9)
    diel.show("flat", np.full((8, 16), level), level=level)
    diel.show({MARKUP!r}, np.array([step, np.nan, 1]))
    if level == 0:
        break""")
    panel = panel_of(cell)
    says(panel, "red ticks: NaN")
    says(panel, MARKUP)
    panel.get_by_label("Field", exact=True).select_option("flat")
    says(panel, "16 x 16 on 2 ranks")
    slider = panel.get_by_role("slider", name="level")
    slider.press("End")
    says(panel, "level 9")
    panel.locator(".diel-picture").press("ArrowLeft")
    says(panel, "= 9 on rank 0")
    steady = pixels(panel)
    press(panel, "Fit colours")
    until(lambda: pixels(panel) != steady)
    slider.press("Home")
    notebook.finish(cell)
    assert Image.open(io.BytesIO(download(panel, "Save GIF"))).n_frames >= 3
    assert panel.locator("img").count() == 0


def test_the_tuple_view_filters_and_says_who_is_blocked(notebook):
    cell = notebook.start(f"""\
import diel_ipy as dl
flow = dl.Workflow()
source = "diel.tuples.put({MARKUP!r}); diel.tuples.take('never', int, timeout=999)"
flow.module("taker", source=source)
tasks = [("task", n) for n in range(100_000)]
run = get_ipython().diel_notebook.cluster.run(flow, tuples=tasks)""")
    panel = panel_of(cell)
    for text in ("100,001 tuples", "('task', 0)", "take('never', int)", "taker[0]", "<img src=x"):
        says(panel, text)
    panel.get_by_label("Filter").press_sequentially("12345")
    says(panel, "('task', 12345)")
    assert panel.locator("svg > *").count() < 200 and panel.locator("img").count() == 0
    press(panel, "Stop")
    notebook.finish(cell)
    panel.get_by_label("Filter").fill("777)")
    says(panel, "('task', 1777)")


def test_rings_show_groups_reasons_and_lines_and_an_ensemble_its_progress(notebook):
    notebook.run(
        "%%diel module work --size 2\nif diel.member:\n    diel.tuples.take(1, timeout=999)"
    )
    notebook.run("%%diel module report\npass")
    cell = notebook.start(
        "%diel group study work --members 9\n%diel group post report --after study\n%diel run"
    )
    panel = panel_of(cell)
    choose(panel, "Rings")
    for text in ("1 of 9 members", "after study", "study waits: it needs 2 workers", "worker 3"):
        says(panel, text)
    for text in ("work #1", "2 rings", "waits in take(1)", re.compile(r"cell \d+, line \d")):
        says(panel, text)
    expect(panel.locator("progress")).to_have_js_property("value", 0.1)


def test_a_deadlock_is_drawn_as_its_cycle(notebook):
    cell = notebook.start("%%diel run --size 3\ndiel.comm.recv(source=(diel.rank + 1) % 3)")
    expect(cell).to_contain_text("DeadlockError")
    panel = panel_of(cell)
    says(panel, "cell[2] waits in recv from cell[0]")
    expect(panel.locator("svg polygon")).to_have_count(3)
    assert "Deadlock" in saved_stills(notebook)[0]["text/plain"]


def test_views_stand_alone_and_in_layouts_in_both_themes_and_on_the_whole_screen(notebook):
    notebook.run(LESSON[1])
    notebook.run(f"{ENDLESS} --background --quiet")
    watched = notebook.finish(notebook.start("%diel watch rings traffic"))
    for view in ("rings", "traffic"):
        expect(watched.locator(f".diel[data-view={view}]")).to_be_attached()
    layout = "import ipywidgets\nipywidgets.VBox([ipywidgets.Label('mine'), views.Field(run)])"
    panel = panel_of(notebook.start(layout))
    says(panel, "temperature")
    pause(panel)
    assert notebook.run("print(run.state)") == "paused"

    title = panel.locator("svg text", has_text="temperature")
    expect(title).to_have_css("fill", "rgb(20, 23, 28)")
    notebook.theme("Dark")
    expect(title).to_have_css("fill", "rgb(242, 244, 247)")
    notebook.theme("Light")
    for whole in (True, False):
        press(panel, "Full screen")
        notebook.page.wait_for_function(
            "(whole) => !!document.fullscreenElement == whole", arg=whole
        )


def test_recorded_calls_are_stepped_through_from_the_keyboard(notebook):
    cell = notebook.start("""%%diel run --size 3 --record-calls
diel.comm.scatter(["a", "b", "<img>"])
diel.comm.Barrier()
diel.comm.sendrecv(diel.rank, (diel.rank + 1) % 3)""")
    panel = panel_of(notebook.finish(cell))
    for text in ("scatter (root 0)", "Before", "'<img>'"):
        says(panel, text)
    assert panel.locator("img").count() == 0
    panel.get_by_role("button", name="Next").press("Enter")
    says(panel, "The last rank comes")
    panel.get_by_label("Go to").select_option(index=4)
    says(panel, re.compile(r"Rank \d sends to rank \d"))
    panel.get_by_role("button", name="Previous").press("Enter")
    expect(panel.get_by_label("Go to")).to_have_js_property("selectedIndex", 3)
    panel.get_by_label("Show").select_option("totals")
    says(panel, "Where the time went")
    assert "cell[1]: before nothing; after 'b'" in saved_stills(notebook)[0]["text/plain"]


def test_arrays_boundaries_resizes_and_the_machine_have_their_views(notebook):
    notebook.run("""%%diel module rows --size 1:2
diel.boundary("wall")
a = diel.array((8, 8))
for step in diel.steps(carry=[a]):
    diel.barrier()""")
    notebook.run("""%%diel module columns --size 2
diel.boundary("wall").insert(np.arange(4.0))
diel.array((8, 8)).redistribute("*,cyclic").redistribute("cyclic(2)")""")
    notebook.run("%diel boundary wall --length 8 --between rows columns")
    panel = panel_of(notebook.start("run = %diel run --background"))
    choose(panel, "Arrays")
    says(panel, "512 B in 4 pieces")
    panel.get_by_label("Transfer").select_option(index=1)
    says(panel, "cyclic(2)")
    panel.locator(".diel-picture").press("ArrowLeft")
    says(panel, re.compile(r"goes from columns\[\d\] to columns\[\d\]"))
    choose(panel, "Field")
    says(panel, "boundary wall, in columns")
    choose(panel, "Rings")
    notebook.run("""import time
run.resize("rows", 2)
while [len(ring.workers) for ring in run.rings if ring.module == "rows"] != [2]:
    time.sleep(0.01)  # resize gives up waiting after two seconds
run.resize("rows", 1)""")
    says(panel, "shrink rows: from 2 to 1 rank")
    machine = panel_of(notebook.start("%diel watch machine"))
    for text in (socket.gethostname()[:10], "socket 0", "rows[0]", "shared memory"):
        says(machine, text)
    notebook.run("run.cancel()")
    until(lambda: len(saved_stills(notebook)) == 2)
    whole, alone = (still["text/plain"] for still in saved_stills(notebook))
    assert "array within columns" in whole and "site local, host" in alone


def test_64_workers_on_4_hosts_and_a_handshake_keep_the_page_small(notebook):
    """The events are made up, and the widgets and the page are real."""
    panel = panel_of(
        notebook.start(f"""import sys
sys.path.insert(0, {str(ROOT / "tests")!r})
from views import stage
many = stage.sixty_four()
for step in stage.head_to_head():
    many.mirror.apply(step)
views.Panel(many)""")
    )
    says(panel, "512 x 512 on 64 ranks")
    for view, text in (("Rings", "hpc · node3"), ("Machine", "hpc · node1"), ("Traffic", "sent")):
        choose(panel, view)
        says(panel, text)
        assert panel.locator("svg > *").count() < 1300
    panel.get_by_label("Show").select_option("link handshake")
    panel.get_by_label("Go to").select_option(index=3)
    says(panel, "Both have dialled at once")
    choose(panel, "Machine")
    panel.get_by_role("slider", name="From host").press("End")
    says(panel, "hpc · node3")
    choose(panel, "Field")
    choices = panel.get_by_label("Field", exact=True).locator("option")
    for member, name, order in ((2, "a", "fa"), (1, "b", "fba"), (0, "a", "fab")):
        key = f"stage.KEY._replace(member={member})"
        notebook.run(f"many.mirror.apply(stage.m.Offered({key}, {name!r}, None))")
        expect(choices).to_have_text(["side by side", *order])
    notebook.run("many.mirror.end()")


def test_a_field_of_4000_by_4000_moves_and_can_be_paused_and_read(notebook):
    cell = notebook.start("""%%diel run --size 4
block = np.zeros((1000, 4000), "float32")
for step in diel.steps():
    block[:, 12 * step % 4000 :][:, :12] = step % 7 + diel.rank
    diel.barrier()
    diel.show("wide", block)""")
    panel, seen = panel_of(cell), set()
    says(panel, "4,000 x 4,000 on 4 ranks")
    until(lambda: seen.add(pixels(panel)) or len(seen) >= 3)
    pause(panel)
    assert panel.locator("canvas").evaluate("(canvas) => canvas.width") < 512
    press(panel, "Stop")
    notebook.finish(cell)


def test_running_a_cell_again_leaves_no_old_widget_or_thread(notebook):
    count = "import ipywidgets\nprint(len(ipywidgets.widgets.widget._instances))"
    cell = notebook.finish(notebook.start("%%diel run\ndiel.show('f', np.eye(3))"))
    first = panel_of(cell).locator(".diel-status").text_content()
    notebook.command("notebook:run-cell")
    expect(panel_of(cell).locator(".diel-status")).not_to_have_text(first)
    widgets = notebook.run(count)
    cell.locator(".jp-InputPrompt").click()
    second = panel_of(cell).locator(".diel-status").text_content()
    notebook.command("notebook:run-cell")
    expect(panel_of(cell).locator(".diel-status")).not_to_have_text(second)
    assert notebook.run(count) == widgets
    threads = "print([t for t in threading.enumerate() if t.name == 'diel-view'])"
    until(lambda: notebook.run(threads) == "[]")
    expect(notebook.page.locator(".diel")).to_have_count(1)


def test_a_quiet_run_shows_only_what_it_prints(notebook):
    assert notebook.run("%%diel run --quiet\nprint('hi'); diel.show('f', np.eye(3))").startswith(
        "cell[0] | hi"
    )
    outputs = notebook.saved().cells[-1].outputs
    assert [output.output_type for output in outputs] == ["stream", "execute_result"]


def test_the_buttons_work_in_notebook_7(server):
    with server.notebook("seven.ipynb", "notebook") as notebook:
        notebook.run(LESSON[0])
        cell, panel = endless_lesson(notebook)
        pause(panel)
        held = step(panel)
        press(panel, "Step")
        until(lambda: step(panel) == held + 1)
        press(panel, "Stop")
        notebook.finish(cell)
        assert "temperature" in saved_stills(notebook)[0]["text/plain"]
        expect(panel.get_by_role("slider", name="Replay")).to_be_visible()
