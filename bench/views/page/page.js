// Open the folds around a link's target, and return that target.
function reveal(hash) {
  const target = document.getElementById(hash.slice(1));
  for (let fold = target; fold; fold = fold.parentElement.closest("details")) fold.open = true;
  return target;
}

// Return what a cell is sorted by: its number or its text. An empty cell gives NaN.
function sortKey(cell) {
  const text = cell.textContent.trim();
  return cell.classList.contains("n") ? parseFloat(text.replace(/^[[<]|,(?=\d)/g, "")) : text || NaN;
}

// Sort a table by the column under this heading, and reverse the order at a second click.
function sortBy(heading) {
  const sign = heading.ariaSort === "ascending" ? -1 : 1;
  const body = heading.closest("table").tBodies[0];
  for (const other of heading.parentNode.children) other.ariaSort = null;
  heading.ariaSort = sign > 0 ? "ascending" : "descending";
  body.append(...[...body.rows].sort((first, second) => {
    const [a, b] = [first, second].map(row => sortKey(row.cells[heading.cellIndex]));
    return Number.isNaN(a) - Number.isNaN(b) || sign * ((a > b) - (a < b));
  }));
}

// Return a new element. A child that is a string stays text, whatever it holds.
function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// Return the card that compares two entries of a ranking, or null if the ranking lacks one.
function duelCard(ranking, first, second) {
  const duel = ranking.duels[ranking.names.indexOf(first)]?.[ranking.names.indexOf(second)];
  if (!duel) return null;
  const [sentences, ...onLogs] = duel;
  const rows = ranking.logs.map(([log, anchor], index) => {
    const [gain, interval, verdict] = onLogs[index] ?? ["", "", "incomplete"];
    return element("tr", {},
      element("td", {}, element("a", {href: `#${anchor}`}, log)),
      element("td", {className: "n"}, gain),
      element("td", {className: "n"}, interval),
      element("td", {className: ["better", "worse"].includes(verdict) ? verdict : ""}, verdict));
  });
  const headings = [["log", ""], ["gain", "n"], ["95% interval", "n"], ["verdict", ""]].map(
    ([text, className]) => element("th", {className}, element("button", {}, text)));
  const table = element("table", {},
    element("thead", {}, element("tr", {}, ...headings)), element("tbody", {}, ...rows));
  return element("article", {className: "card"},
    element("h3", {}, ranking.title),
    element("p", {}, sentences),
    element("div", {className: "scroll"}, table));
}

// Unpack the comparisons, and show those of the two chosen entries whenever the choice changes.
async function startComparing(box) {
  const bytes = Uint8Array.from(atob(box.dataset.packed), letter => letter.charCodeAt(0));
  const unzipped = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  const rankings = await new Response(unzipped).json();
  const choices = ["first", "second"].map(id => document.getElementById(id));
  const about = element("p", {className: "links"});
  box.before(about);

  function show() {
    const [first, second] = choices.map(choice => choice.value);
    const cards = rankings.map(ranking => duelCard(ranking, first, second)).filter(Boolean);
    const reason = first === second ? "Choose two different names." : "No ranking has both.";
    box.replaceChildren(...(cards.length ? cards : [reason]));
    about.replaceChildren("Read about ", ...choices.map(choice =>
      element("a", {href: `#${choice.selectedOptions[0].dataset.anchor}`}, choice.value)));
  }

  for (const choice of choices) choice.addEventListener("change", show);
  show();
}

// Show the name of a plot's point while it is pointed at, or has the keyboard's focus.
function nameOnHover(plot) {
  const labels = plot.querySelectorAll(".label");
  plot.querySelectorAll(".point").forEach((point, index) => {
    const shows = {pointerenter: true, focus: true, pointerleave: false, blur: false};
    for (const [event, isShown] of Object.entries(shows)) {
      point.addEventListener(event, () => labels[index].classList.toggle("pointed", isShown));
    }
  });
}

document.addEventListener("click", ({target}) => {
  // The browser does the scrolling after a click, so that Back returns to the link.
  const link = target.closest("a[href^='#']");
  if (link) reveal(link.getAttribute("href"));
  else if (target.closest("th")) sortBy(target.closest("th"));
});
document.querySelectorAll("svg").forEach(nameOnHover);
const duels = document.getElementById("duels");
// The comparison changes the page's height, so a link into the page is followed after it.
Promise.resolve(duels && startComparing(duels)).then(() => reveal(location.hash)?.scrollIntoView());

// A printed card cannot be clicked, so it shows all its answers.
addEventListener("beforeprint", () => {
  for (const fold of document.querySelectorAll(".card details")) fold.open = true;
});
