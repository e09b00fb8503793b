// All that is known of the selected operator.

function operandItem(operator, index, isInput) {
  const tensor = operator.tensors[index];
  if (!tensor) return element("li", "quiet", "left out");
  const maker = isInput && operator.after.map((position) => operators[position]).find(({ outputs }) => outputs.includes(index));
  return element(
    "li", "",
    element("b", "", tensor.type), ` ${tensor.contents}`,
    ...(maker ? ["from ", link(`#${maker.id} ${maker.op}`, "operator", maker.id)] : []),
    ...paragraphs("", [tensor.scaling]),
    element("p", "quiet name", `tensor ${index}: ${tensor.name}`),
  );
}

// Operands are numbered from 0, as in the reasons.
function operandList(operator, side, heading) {
  const items = operator[side].map((index) => operandItem(operator, index, side === "inputs"));
  return items.length ? [element("h3", "", heading), Object.assign(element("ol", side, ...items), { start: 0 })] : [];
}

function section(heading, children) {
  return children.length ? [element("h3", "", heading), ...children] : [];
}

function detailsOf(operator, target) {
  const verdict = operator.verdicts[target];
  const subgraph = subgraphs[operator.subgraph];
  const operatorLink = (text, { id }) => element("p", "", link(text, "operator", id));
  const readers = subgraph.members.filter(({ inputs }) => inputs.some((index) => index >= 0 && operator.outputs.includes(index)));
  const others = [...targets.keys()].filter((number) => number !== target);
  return [
    element("h2", "", `#${operator.id} ${labelOf(operator)} `, chip(verdict)),
    element(
      "p", "actions screen-only",
      link("Show in table", "go", "row"), link("Show in graph", "go", "node"), link("Close", "operator", ""),
    ),
    ...paragraphs("quiet", [operator.module, subgraphs.length > 1 && titleOf(subgraph)]),
    ...remarks(verdict),
    ...paragraphs("", verdict.hints),
    ...section("Calls", callLinks(operator)),
    ...operandList(operator, "inputs", "Inputs"),
    ...operandList(operator, "outputs", "Outputs"),
    ...section("Options", paragraphs("options", [operator.options])),
    ...section("Read by", readers.map((reader) => operatorLink(`#${reader.id} ${reader.op}`, reader))),
    ...section("Its subgraph is called by", subgraph.callers.map(([, caller]) => operatorLink(`#${caller.id} ${caller.op}`, caller))),
    ...section(`On ${targets[target]}`, paragraphs("", [
      operator.macs && `${operator.macs} MACs`,
      verdict.layers.length && `Layers: ${verdict.layers.join(", ")}`,
      `Evidence: ${verdict.evidence}`,
    ])),
    ...section("On the other targets", others.map((number) => element("p", "", `${targets[number]} `, chip(operator.verdicts[number])))),
  ];
}
