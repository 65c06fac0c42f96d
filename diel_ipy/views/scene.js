// Paints a scene (see scene.py): its images on a canvas, and its other marks as SVG above them.

const WIDTH = 960;
const SVG = "http://www.w3.org/2000/svg";

const paint = (name) => (name ? `var(--${name})` : "none");

// For each kind of mark: its tag, its attributes, and its text.
const SHAPES = {
  rect: ([x, y, width, height], fill, stroke, rx, opacity, line) => [
    "rect",
    { x, y, width, height, rx, opacity, fill: paint(fill), stroke: paint(stroke), "stroke-width": line },
  ],
  line: (points, colour, width) => [
    "polyline",
    { points: points.join(" "), fill: "none", stroke: paint(colour), "stroke-width": width },
  ],
  area: (points, colour, opacity) => [
    "polygon",
    { points: points.join(" "), fill: paint(colour), opacity },
  ],
  text: ([x, y], text, colour, size, anchor, font) => [
    "text",
    { x, y, fill: paint(colour), "font-size": size, "text-anchor": anchor, class: font },
    text,
  ],
};

const BLANK = { height: 0, marks: [], images: [] };

// Returns the scene that follows `before` (see changes.py). `take(n)` gives the next n bytes.
function changed(before, { size, marks, places, tiles }, take) {
  const scene = { ...before };
  if (size || marks) {
    scene.marks = before.marks.slice(0, size?.[1]);
    scene.height = size?.[0] ?? before.height;
    for (const [index, mark] of marks ?? []) scene.marks[index] = mark;
  }
  if (places || tiles) scene.images = [...(places ?? before.images)];
  for (const [index, ramp] of tiles ?? []) {
    const place = scene.images[index].slice(0, 6);
    scene.images[index] = [...place, take(place[4] * place[5]), ramp];
  }
  return scene;
}

class Stage {
  constructor(palette) {
    this.canvas = document.createElement("canvas");
    this.svg = document.createElementNS(SVG, "svg");
    this.tile = document.createElement("canvas");
    this.height = 0;
    this.marks = [];
    this.zoom = window.devicePixelRatio; // pixels for each unit of the scene
    this.colours = new Uint32Array(256);
    const bytes = new Uint8Array(this.colours.buffer).fill(255);
    for (let n = 0; n < 768; n++) bytes[n + Math.floor(n / 3)] = palette.getUint8(n);
  }

  resize(width) {
    if (width) this.zoom = (width / WIDTH) * window.devicePixelRatio;
    if (this.images) this.showImages(this.images);
  }

  show(scene) {
    if (scene.height !== this.height) {
      this.height = scene.height;
      this.svg.setAttribute("viewBox", `0 0 ${WIDTH} ${scene.height}`);
    }
    if (scene.images !== this.images) this.showImages((this.images = scene.images));
    this.showMarks(scene.marks);
  }

  // Elements are reused, and only what differs is set, since most marks stay from frame to frame.
  showMarks(marks) {
    const svg = this.svg;
    marks.forEach((mark, index) => {
      if (mark === this.marks[index]) return;
      const [tag, attributes, text] = SHAPES[mark[0]](...mark.slice(1));
      let node = svg.children[index];
      if (node?.tagName !== tag) {
        const made = Object.assign(document.createElementNS(SVG, tag), { known: {} });
        node ? node.replaceWith(made) : svg.append(made);
        node = made;
      }
      for (const [name, value] of Object.entries(attributes)) {
        if (node.known[name] !== value) node.setAttribute(name, (node.known[name] = value));
      }
      if (text !== undefined && node.textContent !== text) node.textContent = text;
    });
    while (svg.children.length > marks.length) svg.lastChild.remove();
    this.marks = marks;
  }

  // The canvas covers the images alone, as the cost of a frame grows with its area.
  showImages(images) {
    const { canvas, tile } = this;
    canvas.hidden = !images.length;
    if (!images.length) return;
    const left = Math.min(...images.map(([x]) => x));
    const top = Math.min(...images.map(([, y]) => y));
    const across = Math.max(...images.map(([x, , width]) => x + width)) - left;
    const down = Math.max(...images.map(([, y, , height]) => y + height)) - top;
    const percent = (part, whole) => `${(100 * part) / whole}%`;
    Object.assign(canvas.style, {
      left: percent(left, WIDTH),
      width: percent(across, WIDTH),
      top: percent(top, this.height),
      height: percent(down, this.height),
    });
    const pixel = (length) => Math.round(length * this.zoom);
    const size = { width: Math.max(pixel(across), 1), height: Math.max(pixel(down), 1) };
    if (canvas.width !== size.width || canvas.height !== size.height) Object.assign(canvas, size);
    const pen = canvas.getContext("2d");
    pen.clearRect(0, 0, canvas.width, canvas.height);
    images.forEach(([x, y, width, height, rows, columns, bytes, ramp]) => {
      const colours = ramp ? this.along(...ramp) : this.colours;
      const data = new ImageData(columns, rows);
      const pixels = new Uint32Array(data.data.buffer);
      for (let n = 0; n < pixels.length; n++) pixels[n] = colours[bytes[n]];
      if (tile.width < columns) tile.width = columns;
      if (tile.height < rows) tile.height = rows;
      tile.getContext("2d").putImageData(data, 0, 0);
      const [x0, y0] = [pixel(x - left), pixel(y - top)];
      const [x1, y1] = [pixel(x + width - left), pixel(y + height - top)];
      pen.imageSmoothingEnabled = false;
      pen.drawImage(tile, 0, 0, columns, rows, x0, y0, Math.max(x1 - x0, 1), Math.max(y1 - y0, 1));
    });
  }

  // The colours of 256 levels that lie evenly between two indices.
  along(first, last) {
    return this.colours.map((_, level) => this.colours[Math.round(first + ((last - first) * level) / 255)]);
  }

  // Where in the scene a pointer event happened.
  locate(event) {
    const box = this.svg.getBoundingClientRect();
    const zoom = WIDTH / box.width;
    return [(event.clientX - box.left) * zoom, (event.clientY - box.top) * zoom];
  }
}
