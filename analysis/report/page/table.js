// The filters and the table of operators.

const MOST_TARGET_COLUMNS = 4;
const OPERATOR_NAMES = new Set(operators.flatMap(({ op, composite }) => [op.toLowerCase(), composite.toLowerCase()]));

const isDelegated = ({ status }) => status === "delegated";
const CONDITIONS = {
  all: () => true,
  cpu: (verdict) => !isDelegated(verdict),
  refused: ({ status }) => status === "refused",
  stranded: ({ status }) => status === "stranded",
  delegated: isDelegated,
  warned: ({ warnings }) => warnings.length > 0,
  disputed: (verdict, verdicts) => verdicts.some((other) => isDelegated(other) !== isDelegated(verdict)),
};

// An operator's number or whole name finds just that. Anything else is looked for in all of a row's text.
// Among other words a number needs its #, since it may be part of a reason.
function wordTest(word, isAlone, target) {
  const number = word.match(isAlone ? /^#?(?:0:)?(\d+(?::\d+)?)$/ : /^#(?:0:)?(\d+(?::\d+)?)$/);
  if (number) return ({ id }) => id === number[1];
  if (OPERATOR_NAMES.has(word)) return ({ op, composite }) => [op, composite].some((name) => name.toLowerCase() === word);
  return (operator) => {
    const { place, layers, reasons, warnings } = operator.verdicts[target];
    const outputs = operator.outputs.map((index) => [operator.tensors[index]?.name, operator.tensors[index]?.type]);
    const parts = [labelOf(operator), operator.module, outputs, place, layers, reasons, warnings];
    return parts.flat(2).join(" ").toLowerCase().includes(word);
  };
}

function matching({ q, show, subgraph }, target) {
  const words = q.toLowerCase().split(/\s+/).filter(Boolean);
  const tests = words.map((word) => wordTest(word, words.length === 1, target));
  tests.push(({ verdicts }) => CONDITIONS[show](verdicts[target], verdicts));
  if (subgraph) tests.push((operator) => operator.subgraph === Number(subgraph));
  return new Set(operators.filter((operator) => tests.every((test) => test(operator))));
}

class TableView {
  constructor(table) {
    this.table = table;
    this.rows = new Map();
  }

  // A cell for each target that has a column.
  places(tag, content) {
    const shown = targets.length > MOST_TARGET_COLUMNS ? [this.target] : [...targets.keys()];
    return shown.map((target) => element(tag, target === this.target ? "place" : "place other", content(target)));
  }

  operatorRow(operator) {
    const verdict = operator.verdicts[this.target];
    const row = element(
      "tr", `operator ${verdict.status}`,
      element("td", "id", link(operator.id, "operator", operator.id)),
      element("td", "op", labelOf(operator)),
      element("td", "output", operator.tensors[operator.outputs[0]]?.type ?? ""),
      element("td", "macs", operator.macs),
      ...this.places("td", (target) => chip(operator.verdicts[target])),
      element("td", "layers", [...new Set(verdict.layers)].join(", ")),
      element("td", "why", ...paragraphs("quiet module", [operator.module]), ...remarks(verdict), ...callLinks(operator)),
    );
    row.dataset.operator = operator.id;
    this.rows.set(operator, row);
    return row;
  }

  foldRow(fold, isClosed) {
    const toggle = link(`${isClosed ? "▸" : "▾"} ${fold.title}`, "fold", fold.number);
    toggle.ariaExpanded = !isClosed;
    return element("tr", "fold", element("td", "", toggle, " ", chip(verdictOfFold(fold, this.target))));
  }

  // With `closed` null, nothing is folded and no fold has a row.
  fill(target, matches, closed) {
    this.target = target;
    this.rows.clear();
    const head = (className, text) => element("th", className, text);
    this.table.tHead.replaceChildren(element(
      "tr", "", head("id", "#"), head("op", "operator"), head("output", "output"), head("macs", "MACs"),
      ...this.places("th", (number) => targets[number]), head("layers", "layers"),
    ));
    const body = document.createDocumentFragment();
    const headed = new Set();
    const isFirstOf = (group) => !headed.has(group) && headed.add(group);
    for (const operator of matches) {
      const [subgraph, fold] = [subgraphs[operator.subgraph], closed && operator.fold];
      if (subgraphs.length > 1 && isFirstOf(subgraph)) body.append(element("tr", "subgraph", element("td", "", titleOf(subgraph))));
      if (fold && isFirstOf(fold)) body.append(this.foldRow(fold, closed.has(fold)));
      if (!fold || !closed.has(fold)) body.append(this.operatorRow(operator));
    }
    this.table.tBodies[0].replaceChildren(body);
  }

  mark(operator) {
    this.table.querySelector(".chosen")?.classList.remove("chosen");
    this.rows.get(operator)?.classList.add("chosen");
  }

  focus(operator, block) {
    const row = this.rows.get(operator);
    row.querySelector("button").focus({ preventScroll: true });
    row.scrollIntoView({ block });
  }
}
