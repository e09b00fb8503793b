// The report's data, and the small pieces of markup that the graph, the table and the details share.

const byId = (id) => document.getElementById(id);
const { targets, subgraphs, operators, folds, colours } = JSON.parse(byId("data").textContent);

subgraphs.forEach((subgraph, number) => Object.assign(subgraph, { number, members: [], callers: [] }));
operators.forEach((operator, position) => {
  Object.assign(operator, { position, fold: null, tensors: subgraphs[operator.subgraph].tensors });
  subgraphs[operator.subgraph].members.push(operator);
  for (const [role, number] of operator.calls) subgraphs[number]?.callers.push([role, operator]);
});
folds.forEach((fold, number) => {
  Object.assign(fold, { number, members: fold.members.map((position) => operators[position]) });
  for (const member of fold.members) member.fold = fold;
});
const operatorsById = new Map(operators.map((operator) => [operator.id, operator]));

const labelOf = ({ op, composite }) => (composite ? `${op} ${composite}` : op);

function titleOf({ number, name, signatures, callers }) {
  const parts = [`Subgraph ${number}: ${name}`, ...signatures.map((key) => `signature ${key}`)];
  if (callers.length) {
    const [role, caller] = callers[0];
    const more = callers.length > 1 ? ` and ${callers.length - 1} more` : "";
    parts.push(`${role} of #${caller.id} ${caller.composite || caller.op}${more}`);
  }
  return parts.join(" · ");
}

function colourOf({ status, partition }) {
  if (status === "delegated") return colours.partitions[partition % colours.partitions.length];
  return status === "refused" ? colours.cpu : "#fff1dc";
}

// A fold must not hide that some of its operators are on the CPU.
function verdictOfFold({ members }, target) {
  const verdicts = members.map((member) => member.verdicts[target]);
  const onCpu = verdicts.filter(({ status }) => status !== "delegated");
  if (!onCpu.length) return { ...verdicts[0], place: "delegated" };
  return { ...(onCpu.find(({ status }) => status === "refused") ?? onCpu[0]), place: `${onCpu.length} on CPU` };
}

// Strings among the children become text nodes, never markup.
function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

function chip(verdict) {
  const made = element("span", `chip ${verdict.status}`, verdict.place);
  made.style.background = colourOf(verdict);
  return made;
}

// The page has one listener for all of these, which acts on their data attributes.
function link(text, action, value) {
  const made = element("button", "link", text);
  made.dataset[action] = value;
  return made;
}

const paragraphs = (className, texts) => texts.filter(Boolean).map((text) => element("p", className, text));

function remarks({ status, reasons, warnings }) {
  return [
    ...paragraphs(status === "refused" ? "reason failure" : "reason", reasons),
    ...paragraphs("warning", warnings.map((warning) => `Warning: ${warning}`)),
  ];
}

function callLinks({ calls }) {
  return calls.filter(([, number]) => number in subgraphs).map(([role, number]) =>
    element("p", "call", link(`${role}: subgraph ${number} (${subgraphs[number].name})`, "subgraph", number)));
}
