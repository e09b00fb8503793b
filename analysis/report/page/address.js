// The view is kept in the address, so that a link, a reload and Back all show the same.

const DEFAULT_VIEW = { target: targets[0], q: "", show: "all", subgraph: "", op: "", open: "" };

// A value that this report does not have gives way to the default.
function readAddress() {
  const given = new URLSearchParams(location.hash.slice(1));
  const offers = (id) => (value) => [...byId(id).options].some((option) => option.value === value);
  const isValid = {
    target: (name) => targets.includes(name),
    show: offers("show"),
    subgraph: offers("subgraph"),
    op: (id) => operatorsById.has(id),
  };
  const view = { ...DEFAULT_VIEW };
  for (const key in view) {
    if (given.has(key) && (isValid[key]?.(given.get(key)) ?? true)) view[key] = given.get(key);
  }
  return view;
}

function writeAddress(view, replace) {
  const chosen = Object.entries(view).filter(([key, value]) => key === "target" || value !== DEFAULT_VIEW[key]);
  const hash = `#${new URLSearchParams(chosen)}`;
  if (hash !== location.hash) history[replace ? "replaceState" : "pushState"](null, "", hash);
}

// `open` is "all", or the numbers of the folds that are open. The selected operator is never folded away.
function closedFolds({ open, op }) {
  const numbers = open.split(".");
  const isOpen = (fold) => open === "all" || numbers.includes(`${fold.number}`) || fold === operatorsById.get(op)?.fold;
  return new Set(folds.filter((fold) => !isOpen(fold)));
}
