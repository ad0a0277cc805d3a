// What the reader has chosen lives in the URL's fragment, so that a link keeps it:
// #q=attention&level=PARTIAL&sort-nodes=-operator&theme=dark
const element = (id) => document.getElementById(id);
const chosen = () => new URLSearchParams(location.hash.slice(1));
const painters = [];
const paint = () => painters.forEach((painter) => painter(chosen()));

function choose(changes) {
  const state = chosen();
  for (const [key, value] of Object.entries(changes)) value ? state.set(key, value) : state.delete(key);
  history.replaceState(history.state, "", `#${state}`);
  paint();
}

// The part of the page that the address is about.
function goToSubject() {
  const state = chosen();
  const isOfNodes = ["cause", "card", "q", "level"].some((key) => state.has(key));
  const subject = isOfNodes ? element("node-list") : document.querySelector(".case:not([hidden])");
  subject?.focus({ preventScroll: true });
  subject?.scrollIntoView();
}

// A link keeps the sorting and the theme, and notes where the reader was, for Back.
const links = [...document.querySelectorAll('a[href^="#"]')];
links.forEach((link, place) => {
  link.onclick = (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    history.replaceState({ top: scrollY, link: place }, "");
    history.pushState(null, "");
    choose({ card: "", cause: "", q: "", level: "", ...Object.fromEntries(new URLSearchParams(link.hash.slice(1))) });
    goToSubject();
    if (link.matches(".back")) returnToTable(link.closest(".case"));
  };
});

function returnToTable(section) {
  const cell = links.find((link) => new URLSearchParams(link.hash.slice(1)).get("case") === section.dataset.case);
  (cell ?? element("table")).focus();
}

function arrive() {
  paint();
  if (!history.state) return goToSubject();
  links[history.state.link]?.focus({ preventScroll: true });
  scrollTo(0, history.state.top);
}
addEventListener("popstate", arrive);
addEventListener("DOMContentLoaded", arrive);

painters.push((state) => {
  for (const each of document.querySelectorAll(".case")) each.hidden = each.dataset.case !== state.get("case");
});

// A page that is not served over HTTPS may have no clipboard. The text is then left selected.
for (const button of document.querySelectorAll(".copy")) {
  button.onclick = async () => {
    const text = button.previousElementSibling;
    getSelection().selectAllChildren(text);
    try {
      await navigator.clipboard.writeText(text.textContent);
      button.textContent = "Copied";
    } catch {
      button.textContent = "Selected";
    }
    setTimeout(() => (button.textContent = "Copy"), 2000);
  };
}

const collator = new Intl.Collator("en", { numeric: true });
const compare = (a, b) => (typeof a === "number" ? (a > b) - (a < b) : collator.compare(a, b));

// Makes the table's headings sort it. Returns a function that puts rows in the chosen order.
function sorter(table, valueOf) {
  const key = `sort-${table.id}`;
  const headings = [...table.tHead.rows[0].cells];
  for (const heading of headings) {
    const name = heading.textContent;
    heading.onclick = () => choose({ [key]: chosen().get(key) === name ? `-${name}` : name });
  }
  return (rows, state) => {
    const wanted = state.get(key) ?? "";
    const sign = wanted.startsWith("-") ? -1 : 1;
    const column = headings.findIndex((heading) => heading.textContent === wanted.replace(/^-/, ""));
    headings.forEach((heading, place) => {
      heading.ariaSort = place !== column ? null : sign > 0 ? "ascending" : "descending";
    });
    return column < 0 ? rows : rows.toSorted((a, b) => sign * compare(valueOf(a, column), valueOf(b, column)));
  };
}

for (const table of document.querySelectorAll("table.sortable")) {
  const rows = [...table.tBodies[0].rows];
  const sorted = sorter(table, (row, column) => {
    const cell = row.cells[column];
    return "value" in cell.dataset ? Number(cell.dataset.value) : cell.textContent.trim();
  });
  painters.push((state) => {
    const order = sorted(rows, state); // Rows that are put back lose the focus.
    if (order.some((row, place) => row !== table.tBodies[0].rows[place])) table.tBodies[0].replaceChildren(...order);
  });
}

const root = document.documentElement;
painters.push((state) => {
  if (state.has("theme")) root.style.colorScheme = state.get("theme");
});
element("theme").onclick = () => {
  const isDark = root.style.colorScheme ? root.style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  choose({ theme: isDark ? "light" : "dark" });
};
