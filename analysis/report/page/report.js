// Ties the parts together. Every control changes the view through `change`, and `render` shows it.

const PARTITIONS_IN_LEGEND = 6;
const ZOOM_STEP = 1.5;
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

const switches = [...document.querySelectorAll("#targets input")];
const graph = new GraphView(byId("graph"));
const table = new TableView(byId("operators"));
let view = {};
let matches = new Set();
let closed = null;
let lastGesture = null;

const chosenOperator = () => operatorsById.get(view.op);

// Changes in a row by the same gesture, such as typing, make one step of the history.
function change(changes, gesture = null) {
  // A fold that opened for the selection stays open, or the table would jump at the next click.
  const open = view.open === "all" ? "all" : folds.filter((fold) => !closed.has(fold)).map(({ number }) => number).join(".");
  const next = { ...view, open, ...changes };
  writeAddress(next, gesture !== null && gesture === lastGesture);
  lastGesture = gesture;
  render(next);
}

function render(next) {
  const before = view;
  view = next;
  const differs = (...keys) => keys.some((key) => view[key] !== before[key]);
  const [target, chosen, wasClosed] = [targets.indexOf(view.target), chosenOperator(), closed];
  closed = closedFolds(view);
  const refolded = !wasClosed || folds.some((fold) => closed.has(fold) !== wasClosed.has(fold));

  showControls(target);
  if (differs("target")) showTarget(target);
  if (refolded) graph.draw(closed);
  if (refolded || differs("target", "q", "show", "subgraph", "open")) {
    matches = matching(view, target);
    graph.paint(target, matches);
    table.fill(target, matches, view.q.trim() || view.open === "all" ? null : closed);
    byId("count").textContent = `${matches.size} of ${operators.length} operators`;
  }
  graph.mark(chosen);
  table.mark(chosen);
  if (differs("target", "op")) {
    byId("details").replaceChildren(...(chosen ? detailsOf(chosen, target) : []));
    byId("details").scrollTop = byId("details").parentElement.scrollTop = 0;
  }
  if (refolded) graph.open(chosen ?? operators.find(({ verdicts }) => !isDelegated(verdicts[target])) ?? operators[0]);
  else if (chosen && differs("op")) graph.reveal(chosen);
}

function showControls(target) {
  switches[target].checked = true;
  if (byId("search").value !== view.q) byId("search").value = view.q;
  byId("show").value = view.show;
  byId("subgraph").value = view.subgraph;
  byId("folding").checked = view.open !== "all";
}

function showTarget(target) {
  document.querySelectorAll(".advice").forEach((advice, number) => (advice.hidden = number !== target));
  const verdicts = operators.map((operator) => operator.verdicts[target]);
  const partitions = [...new Set(verdicts.filter(isDelegated).map(({ partition }) => partition))].sort((a, b) => a - b);
  const more = partitions.length - PARTITIONS_IN_LEGEND;
  byId("legend").replaceChildren(
    chip({ place: "CPU: refused", status: "refused" }),
    chip({ place: "CPU: supported, but stranded", status: "stranded" }),
    ...partitions.slice(0, PARTITIONS_IN_LEGEND).map((partition) => chip({ place: `P${partition}`, status: "delegated", partition })),
    element("span", "quiet", more > 0 ? `and ${more} more` : ""),
  );
  const runs = [];
  for (const colour of verdicts.map(colourOf)) {
    if (runs.at(-1)?.colour === colour) runs.at(-1).length++;
    else runs.push({ colour, length: 1 });
  }
  byId("strip").replaceChildren();
  for (const { colour, length } of runs) {
    Object.assign(byId("strip").appendChild(element("span", "")).style, { background: colour, flexGrow: length });
  }
}

function toggleFold(fold) {
  const open = folds.filter((each) => (each === fold) === closed.has(each)).map(({ number }) => number);
  const hadFocus = table.table.contains(document.activeElement);
  change({ open: open.join("."), op: chosenOperator()?.fold === fold ? "" : view.op });
  graph.open(fold.members[0]);
  if (hadFocus) table.table.querySelector(`[data-fold="${fold.number}"]`).focus({ preventScroll: true });
}

function goToRow() {
  if (!matches.has(chosenOperator())) change({ q: "", show: "all", subgraph: "" });
  table.focus(chosenOperator(), "center");
}

function goToNode() {
  graph.reveal(chosenOperator());
  byId("graph").focus({ preventScroll: true });
  byId("stage").scrollIntoView({ block: "nearest" });
}

function goToSubgraph({ number, members }) {
  if (members.length) change({ op: members[0].id });
  else graph.camera.reveal(graph.frames[number]);
  byId("stage").scrollIntoView({ block: "nearest" });
}

function step(among, distance) {
  const next = among[chosenOperator() ? among.indexOf(chosenOperator()) + distance : 0];
  if (next) change({ op: next.id }, "stepping");
  return next;
}

document.addEventListener("click", ({ target }) => {
  const control = target.closest("[data-operator], [data-fold], [data-subgraph], [data-go]");
  // Dragging over a row's text ends in a click too.
  if (!control || (control.matches("tr") && !getSelection().isCollapsed)) return;
  const { operator, fold, subgraph, go } = control.dataset;
  const isInDetails = byId("details").contains(control);
  if (fold) toggleFold(folds[fold]);
  else if (subgraph) goToSubgraph(subgraphs[subgraph]);
  else if (go) (go === "row" ? goToRow : goToNode)();
  else change({ op: operator });
  // The details were replaced, and the keyboard's place with them.
  if (isInDetails && !go) byId("details").querySelector("button")?.focus({ preventScroll: true });
});

byId("graph").addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const arrow = ARROWS[event.key];
  if (arrow && event.shiftKey) graph.camera.pan(...arrow);
  else if (arrow) step([...matches], arrow[0] + arrow[1]);
  else if (event.key === "Enter" && chosenOperator()) goToRow();
  else if (event.key === "+" || event.key === "=") graph.camera.zoom(ZOOM_STEP);
  else if (event.key === "-") graph.camera.zoom(1 / ZOOM_STEP);
  else return;
  event.preventDefault();
});

table.table.addEventListener("keydown", (event) => {
  const [row, distance] = [event.target.closest("tr.operator"), ARROWS[event.key]?.[1]];
  if (!row || !distance || event.altKey || event.shiftKey) return;
  event.preventDefault();
  const rows = [...table.rows.keys()];
  const next = rows[rows.indexOf(operatorsById.get(row.dataset.operator)) + distance];
  if (!next) return;
  change({ op: next.id }, "stepping");
  table.focus(next, "nearest");
});

document.addEventListener("keydown", ({ key, target }) => key === "Escape" && target.id !== "search" && view.op && change({ op: "" }));
switches.forEach((input, number) => input.closest("tr").addEventListener("click", () => change({ target: targets[number] })));
byId("search").addEventListener("input", ({ target }) => change({ q: target.value }, "typing"));
byId("search").addEventListener("keydown", ({ key }) => key === "Enter" && matches.size && change({ op: [...matches][0].id }));
byId("show").addEventListener("change", ({ target }) => change({ show: target.value }));
byId("subgraph").addEventListener("change", ({ target }) => change({ subgraph: target.value }));
byId("folding").addEventListener("change", ({ target }) => change({ open: target.checked ? "" : "all" }));
byId("strip").addEventListener("click", ({ clientX }) => {
  const { left, width } = byId("strip").getBoundingClientRect();
  change({ op: operators[Math.floor(((clientX - left) / width) * operators.length)]?.id ?? view.op });
});
byId("zoom-in").addEventListener("click", () => graph.camera.zoom(ZOOM_STEP));
byId("zoom-out").addEventListener("click", () => graph.camera.zoom(1 / ZOOM_STEP));
byId("fit").addEventListener("click", () => graph.camera.fit());

// A browser may put back the controls' old values when it shows the page again.
for (const name of ["popstate", "pageshow"]) {
  addEventListener(name, () => {
    lastGesture = null;
    render(readAddress());
  });
}
render(readAddress());
