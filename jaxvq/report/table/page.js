// Shows the unit under the pointer. The table's text only ever goes into textContent.
"use strict";

const data = JSON.parse(byId("data").textContent);
const { box, lattice, columns, features, units, shownNames, shownCells } = data;
const panel = byId("unit");
const isNarrow = matchMedia("(max-width: 900px)");
const maps = [...document.querySelectorAll(".map")];
const markers = maps.map(addMarker);
let shown = null;
let sought = null;
let isHeld = false;

function byId(id) {
  return document.getElementById(id);
}

function addMarker(map) {
  const corners =
    lattice === "hex"
      ? "0,-.577 .5,-.289 .5,.289 0,.577 -.5,.289 -.5,-.289"
      : "-.5,-.5 .5,-.5 .5,.5 -.5,.5";
  const outline = `<polygon points="${corners}"/>`;
  map.insertAdjacentHTML("beforeend", `<svg viewBox="${box}"><g>${outline}${outline}</g></svg>`);
  return map.querySelector("g");
}

function unitUnder(event, map) {
  const frame = map.getBoundingClientRect();
  const x = box[0] + (box[2] * (event.clientX - frame.left)) / frame.width;
  const y = box[1] + (box[3] * (event.clientY - frame.top)) / frame.height;
  const distances = units.map(({ at }) => Math.hypot(at[0] - x, at[1] - y));
  return distances.reduce((best, distance, i) => (distance < distances[best] ? i : best), 0);
}

function counted(n, noun) {
  return `${n.toLocaleString("en")} ${noun}${n === 1 ? "" : "s"}`;
}

function rowName(number) {
  return `Row ${number}${shownCells[number] ? ` (${shownCells[number].join(", ")})` : ""}`;
}

function tableRow(cells, tag = "td") {
  const row = document.createElement("tr");
  for (const cell of cells) row.appendChild(document.createElement(tag)).append(cell);
  return row;
}

// A bar from the overall median, full at three standard deviations.
function departureBar(departure) {
  const width = (50 * Math.min(Math.abs(departure), 3)) / 3;
  const bar = document.createElement("div");
  bar.style.width = `${Math.max(width, 1)}%`;
  bar.style.marginLeft = `${departure < 0 ? 50 - width : 50}%`;
  bar.style.background = departure < 0 ? "var(--low)" : "var(--high)";
  bar.title = `${departure} standard deviations from the overall median`;
  return bar;
}

function listedRow(number, texts, values, tag) {
  const row = tableRow([number, ...texts, ...values], tag);
  texts.forEach((_, j) => row.children[j + 1].classList.add("text"));
  row.classList.toggle("sought", number === sought);
  return row;
}

function showRows({ hits, rows }) {
  const isSought = ([number]) => number === sought;
  const first = sought === null ? [] : [rows.find(isSought) ?? [sought, ...features.map(() => "…")]];
  byId("unit-rows-title").textContent =
    hits === 0 ? "No rows" : rows.length < hits ? `Its nearest rows (${rows.length})` : "Its rows";
  byId("unit-headings").replaceChildren(hits ? listedRow("row", shownNames, features, "th") : "");
  byId("unit-rows").replaceChildren(
    ...[...first, ...rows.filter((row) => !isSought(row))].map(([number, ...values]) =>
      listedRow(number, shownCells[number] ?? shownNames.map(() => "…"), values),
    ),
  );
}

// `row` is one that was sought, which is listed first.
function show(index, row = index === shown ? sought : null) {
  document.body.classList.remove("unmarked");
  byId("unit-hint").textContent = isHeld
    ? "Held. Click this unit again, or press Enter or Escape, to let go."
    : "Point at a unit in any picture, or Tab to one and use the arrow keys. Click or press Enter to hold it.";
  if (index !== shown || row !== sought) {
    [shown, sought] = [index, row];
    const { at, cluster, hits, values } = units[index];
    for (const marker of markers) marker.setAttribute("transform", `translate(${at})`);
    byId("unit-title").textContent = `Unit ${index}`;
    byId("unit-sought").textContent = row === null ? "" : `${rowName(row)} is in this unit.`;
    byId("unit-summary").textContent = `Cluster ${cluster}, ${counted(hits, "row")}`;
    byId("unit-values").replaceChildren(
      ...values.map(([own, median, departure], j) =>
        tableRow([features[j], own, median, departureBar(departure)]),
      ),
    );
    showRows(units[index]);
    byId("unit-rows-box").scrollTop = 0;
  }
  markCutTables();
}

function hold(index, holds, row) {
  isHeld = holds;
  panel.hidden = false;
  show(index, row);
}

function widen(isWide) {
  panel.classList.toggle("wide", isWide);
  byId("widen").setAttribute("aria-pressed", isWide);
  byId("widen").textContent = isWide ? "Back to the map" : isNarrow.matches ? "Full screen" : "Full width";
  markCutTables();
}

function markCutTables() {
  const values = byId("unit-values-box");
  byId("unit-more").hidden = values.scrollHeight <= values.clientHeight + 1;
  for (const frame of document.querySelectorAll(".scroll")) {
    frame.classList.toggle("cut", frame.scrollWidth > frame.clientWidth + 1);
  }
}

const steps = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns };
for (const map of maps) {
  map.addEventListener("mousemove", (event) => isHeld || show(unitUnder(event, map)));
  map.addEventListener("click", (event) => {
    const index = unitUnder(event, map);
    hold(index, !isHeld || index !== shown);
  });
  map.addEventListener("keydown", (event) => {
    if (event.key === "Enter") hold(shown, !isHeld);
    if (!(event.key in steps)) return;
    event.preventDefault();
    if (units[shown + steps[event.key]]) hold(shown + steps[event.key], isHeld);
  });
}
document.addEventListener("keydown", (event) => {
  if (event.key !== "Escape") return;
  isHeld = false;
  widen(false);
  show(shown);
});
byId("widen").addEventListener("click", () => widen(!panel.classList.contains("wide")));
byId("close").addEventListener("click", () => {
  panel.hidden = true;
  isHeld = false;
  widen(false);
});
addEventListener("resize", markCutTables);

// On a phone the panel would cover the page, so it waits for a tap.
panel.hidden = isNarrow.matches;
widen(false);
show(units.reduce((fullest, unit, i) => (unit.hits > units[fullest].hits ? i : fullest), 0));
