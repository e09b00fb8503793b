// The drawing of the graph. A node stands for an operator, or for all the operators of a closed fold.

const LONGEST_LABEL = 19;
const shorten = (text, most) => (text.length > most ? `${text.slice(0, most - 1)}…` : text);

class GraphView {
  constructor(svg) {
    this.svg = svg;
    this.world = this.shape(svg, "g");
    this.camera = new Camera(svg, this.world);
    new ResizeObserver(() => this.resize()).observe(svg.parentElement);
  }

  shape(parent, tag, attributes = {}, ...text) {
    const shape = parent.appendChild(document.createElementNS(this.svg.namespaceURI, tag));
    for (const [name, value] of Object.entries(attributes)) shape.setAttribute(name, value);
    shape.append(...text);
    return shape;
  }

  // A fold stands where its last operator does, so that all it reads comes before it.
  frameOf(subgraph, closed) {
    const nodes = [];
    for (const operator of subgraph.members) {
      const fold = closed.has(operator.fold) ? operator.fold : null;
      if (fold && operator !== fold.members.at(-1)) continue;
      const node = { fold, members: fold?.members ?? [operator], position: nodes.length };
      for (const member of node.members) this.nodeOf[member.position] = node;
      nodes.push(node);
    }
    for (const node of nodes) {
      const sources = new Set(node.members.flatMap(({ after }) => after.map((position) => this.nodeOf[position])));
      sources.delete(node);
      for (const source of sources) this.links.push([source, node]);
      node.after = [...sources].map(({ position }) => position).filter((position) => position < node.position);
    }
    return { nodes, title: shorten(titleOf(subgraph), FRAME.longestTitle) };
  }

  draw(closed) {
    const { camera, world } = this;
    Object.assign(this, { nodeOf: [], links: [], chosen: null });
    this.frames = subgraphs.map((subgraph) => this.frameOf(subgraph, closed));
    this.nodes = this.frames.flatMap((frame) => frame.nodes);
    camera.extent = layOut(this.frames, camera.view.width / camera.view.height);

    world.replaceChildren();
    for (const { x, y, width, height, title } of this.frames) {
      this.shape(world, "rect", { class: "frame", x, y, width, height, rx: 10 });
      this.shape(world, "text", { class: "frame-title", x: x + 10, y: y + 19 }, title);
    }
    const wraps = ([from, to]) => from.place.left !== to.place.left || from.place.y >= to.place.y;
    this.shape(world, "path", { class: "edges", d: this.path((link) => !wraps(link)) });
    this.shape(world, "path", { class: "wraps", d: this.path(wraps) });
    this.chosenEdges = this.shape(world, "path", { class: "chosen-edges" });
    for (const node of this.nodes) this.drawNode(node);
  }

  path(wanted) {
    return this.links.filter(wanted).map(([from, to]) => edgePath(from.place, to.place)).join("");
  }

  drawNode(node) {
    const { fold, place, members: [first] } = node;
    const action = fold ? { "data-fold": fold.number } : { "data-operator": first.id };
    const group = this.shape(this.world, "g", { ...action, transform: `translate(${place.x} ${place.y})` });
    const box = { x: -BOX.width / 2, y: -BOX.height / 2, rx: 6, ...BOX };
    if (fold) this.shape(group, "rect", { ...box, x: box.x + 4, y: box.y + 4 });
    this.shape(group, "rect", box);
    this.shape(group, "title", {}, fold?.title ?? `${labelOf(first)} ${first.module}`.trim());
    const name = fold
      ? shorten(fold.name.split(".").at(-1), LONGEST_LABEL + 3 - fold.numbers.length) + fold.numbers
      : shorten(first.composite || first.op, LONGEST_LABEL);
    this.shape(group, "text", { class: "name", y: -3 }, name);
    Object.assign(node, { group, caption: this.shape(group, "text", { y: 12 }) });
  }

  paint(target, matches) {
    for (const { fold, members, group, caption } of this.nodes) {
      const verdict = fold ? verdictOfFold(fold, target) : members[0].verdicts[target];
      const faded = !members.some((member) => matches.has(member));
      group.setAttribute("class", `node ${verdict.status}${fold ? " fold" : ""}${faded ? " faded" : ""}`);
      group.setAttribute("fill", colourOf(verdict));
      caption.textContent = `${fold ? `${members.length} ops` : `#${members[0].id}`} · ${verdict.place}`;
    }
  }

  mark(operator) {
    this.chosen?.group.classList.remove("chosen");
    this.chosen = operator && this.nodeOf[operator.position];
    this.chosen?.group.classList.add("chosen");
    this.chosenEdges.setAttribute("d", this.path((link) => link.includes(this.chosen)));
  }

  reveal(operator) {
    this.camera.reveal(this.nodeOf[operator.position].place);
  }

  // The whole graph if its labels can be read, or else the neighbourhood of one operator.
  open(operator) {
    this.camera.fit();
    if (operator) this.reveal(operator);
  }

  resize() {
    const { camera } = this;
    if (!this.svg.clientWidth) return; // A print hides the graph.
    const { showsAll, middle } = camera;
    const kept = this.chosen && camera.shows(this.chosen.place) ? this.chosen.place : middle;
    const before = camera.view;
    camera.measure();
    if (before.width === camera.view.width && before.height === camera.view.height) return;
    if (showsAll) camera.fit();
    else camera.centre(kept, camera.scale);
  }
}
