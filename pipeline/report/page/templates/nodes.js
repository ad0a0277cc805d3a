// The node table. All nodes are searched and sorted, but only a page of them is in the document.
const PAGE = 200;
const data = JSON.parse(element("node-data").textContent);
const levels = [...element("level").options].slice(1); // The worst first.
const usualView = element("view").value;
const unpacked = [];
let matches = [];

function nodesOf(view) {
  return (unpacked[view] ??= data.views[view].rows
    .map(([card, cause, ...numbers], place) => {
      const words = numbers.map((number) => data.texts[number]);
      const [name, module, operator, block, level, source, reason] = words;
      const rank = levels.findIndex((option) => option.value === level);
      const columns = [place, name, operator, block, rank, source, reason];
      return { card, cause, module, level, rank, columns, text: [...words, levels[rank].text].join("\n").toLowerCase() };
    })
    .sort((a, b) => a.rank - b.rank));
}

function make(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children); // A string is appended as text, never as markup.
  return made;
}

function showMore() {
  const body = element("nodes").tBodies[0];
  for (const node of matches.slice(body.rows.length, body.rows.length + PAGE)) {
    const [place, name, operator, block, rank, source, reason] = node.columns;
    body.insertRow().append(
      make("td", "figure dim", place),
      make("td", "name", make("code", "", name), make("div", "dim", node.module)),
      make("td", "whole", operator),
      make("td", "whole", block),
      make("td", "", make("span", `badge ${node.level}`, make("i", "mark"), levels[rank].text)),
      make("td", "whole dim", source),
      make("td", "dim", reason),
    );
  }
  element("more").hidden = body.rows.length === matches.length;
}

function whyEmpty(found, filters) {
  if (!found.length) return "No node matches. Try fewer words.";
  const hiding = filters.filter((filter) => !found.every(filter.passes)).map((filter) => filter.name);
  return `${found.length.toLocaleString("en")} ${found.length > 1 ? "nodes are" : "node is"} hidden by the filter for ${hiding.join(" and for ")}.`;
}

const sortedNodes = sorter(element("nodes"), (node, column) => node.columns[column]);
painters.push((state) => {
  const view = data.views[state.get("view")] ? state.get("view") : usualView;
  const [query, level] = [state.get("q") ?? "", state.get("level") ?? ""];
  const scope = ["card", "cause"].find((key) => data.views[view][key][state.get(key)] !== undefined);
  const words = query.toLowerCase().split(/\s+/);
  const nodes = nodesOf(view);
  const scopeName = scope && data.views[view][scope][state.get(scope)];
  const found = nodes.filter((node) => words.every((word) => node.text.includes(word)));
  const filters = [
    level && { name: `the level “${levels.find((option) => option.value === level)?.text}”`, passes: (node) => node.level === level },
    scope && { name: `“${scopeName}”`, passes: (node) => node[scope] === Number(state.get(scope)) },
  ].filter(Boolean);
  matches = sortedNodes(found.filter((node) => filters.every((filter) => filter.passes(node))), state);

  [element("q").value, element("level").value, element("view").value] = [query, level, view];
  element("scope").hidden = !scope;
  element("scope").textContent = scope ? `× ${scopeName}` : "";
  element("found").textContent = `${matches.length.toLocaleString("en")} of ${nodes.length.toLocaleString("en")}`;
  element("none").hidden = matches.length > 0;
  element("none").textContent = whyEmpty(found, filters);
  element("nodes").tBodies[0].replaceChildren();
  element("node-frame").scrollTop = 0;
  showMore();
});

element("q").oninput = (event) => choose({ q: event.target.value });
element("level").onchange = (event) => choose({ level: event.target.value });
element("view").onchange = (event) => choose({ view: event.target.value, card: "", cause: "" });
element("scope").onclick = () => choose({ card: "", cause: "" });
element("more").onclick = showMore;
