// The panel: its controls, and its talk with feed.py. It is appended to scene.js, for `Stage`.

const AHEAD = 6; // how many messages the kernel may send beyond the last that was drawn
const BACKLOG = 7; // pictures that wait to be drawn; a page that falls behind skips the oldest
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children); // strings become text nodes, never markup
  return node;
}

function write(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

function labelled(kind, label, input, ...more) {
  input.setAttribute("aria-label", label);
  return element("label", `diel-${kind}`, element("span", "", label), input, ...more);
}

function button(control, act, value = () => null) {
  const node = element("button", `diel-${control.kind}`, control.label);
  node.onclick = () => act(value(node));
  return node;
}

// Each makes a control, and returns it with a function that brings it up to date. `settled` is
// false while the kernel has yet to hear the user's last move, which must not be undone.
const CONTROLS = {
  button(control, act) {
    const node = button(control, act);
    return [node, ({ label, value }) => write(node, value ?? label)];
  },
  tab(control, act) {
    const node = button(control, act);
    node.role = "tab";
    return [node, ({ value }) => node.setAttribute("aria-selected", value)];
  },
  toggle(control, act) {
    const node = button(control, act, (node) => node.ariaPressed !== "true");
    return [node, ({ value }) => node.setAttribute("aria-pressed", value)];
  },
  slider(control, act) {
    const input = Object.assign(element("input", ""), { type: "range" });
    const output = element("span", "diel-reading");
    input.oninput = () => act(input.valueAsNumber);
    const update = ({ choices: [min, max, step], value, reading }, settled) => {
      Object.assign(input, { min, max, step }, settled ? { value } : {});
      input.setAttribute("aria-valuetext", reading);
      write(output, reading);
    };
    return [labelled("slider", control.label, input, output), update];
  },
  select(control, act) {
    const input = element("select", "");
    input.onchange = () => act(input.selectedIndex);
    const update = ({ choices, value }, settled) => {
      if (input.length !== choices.length || choices.some((text, n) => text !== input[n].textContent)) {
        const chosen = input.selectedIndex;
        input.replaceChildren(...choices.map((text) => new Option(text)));
        input.selectedIndex = chosen;
      }
      if (settled) input.selectedIndex = value;
    };
    return [labelled("select", control.label, input), update];
  },
  search(control, act) {
    const input = Object.assign(element("input", ""), { type: "search", value: control.value });
    input.oninput = () => act(input.value);
    return [labelled("search", control.label, input), () => {}];
  },
};

class Panel {
  constructor(palette, send) {
    this.send = send;
    this.serial = [Math.random(), 0];
    this.controls = new Map();
    this.stage = new Stage(palette);
    const places = ["tabs", "run", "view", "dials"];
    this.places = Object.fromEntries(places.map((name) => [name, element("div", `diel-${name}`)]));
    const { tabs, run, view, dials } = this.places;
    tabs.role = "tablist";
    this.status = element("div", "diel-status");
    this.warning = Object.assign(element("div", "diel-warning"), { role: "alert" });
    this.progress = Object.assign(element("progress", ""), { hidden: true, ariaLabel: "Launches" });
    const large = Object.assign(element("button", "diel-button", "Full screen"), {
      onclick: () => (document.fullscreenElement ? document.exitFullscreen() : this.root.requestFullscreen()),
    });
    this.picture = element("div", "diel-picture", this.stage.canvas, this.stage.svg);
    const top = element("div", "diel-top", tabs, this.status, run);
    const bottom = element("div", "diel-bottom", view, large);
    this.root = element("div", "diel", top, this.progress, this.warning, this.picture, bottom, dials);
    this.root.dataset.lmSuppressShortcuts = "true"; // or JupyterLab takes the keys for itself
    this.followPointer();
    this.sizer = new ResizeObserver(([{ contentRect }]) => {
      const before = this.stage.zoom;
      this.stage.resize(contentRect.width);
      if (this.stage.zoom > 1.1 * before) send({ kind: "hello", zoom: this.stage.zoom });
    });
    this.sizer.observe(this.picture);
  }

  followPointer() {
    const picture = Object.assign(this.picture, { tabIndex: 0, role: "figure" });
    let at = null;
    const point = (place) => this.send({ kind: "pointer", at: (at = place) });
    picture.onpointermove = (event) => point(this.stage.locate(event));
    picture.onpointerleave = picture.onblur = () => point(null);
    picture.onkeydown = (event) => {
      const way = ARROWS[event.key];
      if (!way) return;
      event.preventDefault();
      const stride = event.shiftKey ? 1 : 10;
      point((at ?? [150, 120]).map((place, axis) => place + stride * way[axis]));
    };
  }

  show(around, scene) {
    const { root, progress } = this;
    if (around !== this.around) {
      this.around = around;
      write(this.status, around.status);
      write(this.warning, around.warning);
      progress.hidden = around.progress === null;
      progress.value = around.progress ?? 0;
      this.showControls(around);
      this.picture.ariaLabel = `The ${around.view} view`;
      Object.assign(root.dataset, { view: around.view, state: around.state, drawn: "" });
    }
    if (scene.height !== this.stage.height) root.style.setProperty("--aspect", WIDTH / scene.height);
    this.stage.show(scene);
  }

  showControls({ controls, heard }) {
    const settled = heard[0] !== this.serial[0] ? !this.serial[1] : heard[1] === this.serial[1];
    const before = this.controls;
    this.controls = new Map();
    for (const { id, ...control } of Object.values(controls).flat()) {
      const act = (value) => {
        this.serial[1] += 1;
        this.send({ kind: "act", id, value, serial: [...this.serial] });
      };
      const made = before.get(id) ?? CONTROLS[control.kind](control, act);
      made[1](control, settled || !before.has(id));
      this.controls.set(id, made);
    }
    for (const [id, [node]] of before) if (!this.controls.has(id)) node.remove();
    for (const [name, place] of Object.entries(this.places)) {
      controls[name].forEach(({ id }, index) => {
        const [node] = this.controls.get(id); // one that is moved would lose the focus
        if (place.children[index] !== node) place.insertBefore(node, place.children[index]);
      });
    }
  }

  // When the run ends, the kernel replaces this output with a still, which is what gets saved.
  // In JupyterLab and Notebook the panel then moves into the still's place, and hides it.
  // Returns whether it can; `lost` is called when the output is gone for good.
  holdPlace(lost) {
    const area = this.root.closest(".jp-OutputArea");
    if (!area) return false;
    const index = [...area.children].findIndex((child) => child.contains(this.root));
    this.observer = new MutationObserver(() => {
      if (area.contains(this.root)) return;
      const still = area.children[index]?.querySelector(".jp-RenderedImage");
      if (still && !still.querySelector(".diel")) still.append(this.root);
      else lost();
    });
    this.observer.observe(area, { childList: true, subtree: true });
    return true;
  }

  remove() {
    this.observer?.disconnect();
    this.sizer.disconnect();
    this.root.remove();
  }
}

// The kernel takes our messages without an answer (see kernel.py), so JupyterLab must be told
// not to keep each of them while it waits for one.
function sender(model) {
  const id = Math.random().toString(36).slice(2);
  let count = 0;
  return (content) => {
    const kernel = model.widget_manager?.kernel;
    if (!kernel?.sendShellMessage) return model.send(content);
    const { clientId: session, username } = kernel;
    const names = { msg_id: `${id}-${count++}`, msg_type: "comm_msg", version: "5.3" };
    const header = { ...names, session, username, date: new Date().toISOString() };
    const body = { comm_id: model.get("address"), data: { method: "custom", content } };
    const rest = { channel: "shell", parent_header: {}, metadata: {}, buffers: [] };
    kernel.sendShellMessage({ header, content: body, ...rest }).dispose();
  };
}

// Turns the kernel's messages into pictures, shows each at its time, and asks for more.
class Player {
  constructor(panels, send) {
    Object.assign(this, { panels, send, queue: [], serial: null, told: 0 });
  }

  receive({ serial, whole, around, pictures }, buffer) {
    if (whole) Object.assign(this, { around: {}, scene: BLANK, told: -Infinity });
    else if (serial - 1 !== this.serial) {
      // These are changes to something that this page has not got.
      if (this.serial !== null && this.panels.size) this.send({ kind: "hello" });
      this.serial = null;
      return;
    }
    this.serial = serial;
    if (Object.keys(around).length) this.around = { ...this.around, ...around };
    let at = buffer?.byteOffset;
    const take = (length) => new Uint8Array(buffer.buffer, (at += length) - length, length);
    const idle = !this.queue.length;
    for (const picture of pictures.length ? pictures : [{ delay: 0 }]) {
      this.scene = changed(this.scene, picture, take);
      const due = performance.now() + picture.delay;
      this.queue.push({ serial, due, around: this.around, scene: this.scene });
    }
    this.queue.splice(0, this.queue.length - BACKLOG);
    if (idle) this.wait();
  }

  // A hidden page gets no animation frame, and so asks for nothing.
  wait() {
    const draw = () => requestAnimationFrame(() => this.draw());
    const early = this.queue[0].due - performance.now();
    early > 0 ? setTimeout(draw, early) : draw();
  }

  draw() {
    const { serial, around, scene } = this.queue.shift();
    if (this.queue.length) this.wait();
    if (this.panels.size && serial >= this.told + AHEAD - 2) {
      const zoom = Math.max(...[...this.panels].map((panel) => panel.stage.zoom));
      this.send({ kind: "drawn", serial: (this.told = serial), ahead: AHEAD, zoom });
    }
    for (const panel of this.panels) panel.show(around, scene);
  }
}

function save(name, view) {
  const href = URL.createObjectURL(new Blob([view]));
  Object.assign(element("a", ""), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

export default () => {
  const panels = new Set();
  const drop = (panel) => panels.delete(panel) && panel.remove();
  let send;
  return {
    initialize({ model }) {
      send = sender(model);
      const player = new Player(panels, send);
      model.on("msg:custom", (message, buffers) => {
        if (message.kind === "file") save(message.name, buffers[0]);
        else player.receive(message, buffers?.[0]);
      });
      const end = () => panels.forEach(drop);
      model.on("comm_live_update", end); // the kernel is gone
      return end;
    },
    render({ model, el }) {
      const panel = new Panel(model.get("palette"), (message) => send(message));
      panels.add(panel);
      el.append(panel.root);
      let tries = 40; // the element is put into its output only after this returns
      const greet = () => {
        if (!panels.has(panel)) return;
        if (!el.parentElement && tries--) return setTimeout(greet, 25);
        send({ kind: "hello", adopts: panel.holdPlace(() => drop(panel)) });
      };
      setTimeout(greet);
      return () => panel.observer || drop(panel);
    },
  };
};
