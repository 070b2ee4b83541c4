// Shows the unit under the pointer. The table's text only ever goes into textContent.
"use strict";

const { box, lattice, columns, features, headings, units } = JSON.parse(byId("data").textContent);
const maps = [...document.querySelectorAll(".map")];
const markers = maps.map(addMarker);
let shown = null;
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

function tableRow(cells) {
  const row = document.createElement("tr");
  for (const cell of cells) row.insertCell().append(cell);
  return row;
}

// A bar from the overall mean, full at three standard deviations.
function departureBar(value, { mean, spread }) {
  const departure = (Number(value.replaceAll(",", "")) - mean) / (spread || 1);
  const width = (50 * Math.min(Math.abs(departure), 3)) / 3;
  const bar = document.createElement("div");
  bar.style.width = `${Math.max(width, 1)}%`;
  bar.style.marginLeft = `${departure < 0 ? 50 - width : 50}%`;
  bar.style.background = departure < 0 ? "var(--low)" : "var(--high)";
  bar.title = `${departure.toFixed(1)} standard deviations from the overall mean`;
  return bar;
}

function show(index) {
  byId("unit-hint").textContent = isHeld
    ? "Held. Click this unit again, or press Escape, to let go."
    : "Point at a unit in any picture; click to hold it.";
  if (index === shown) return;
  shown = index;
  const { at, cluster, hits, values, rows } = units[index];
  for (const marker of markers) marker.setAttribute("transform", `translate(${at})`);
  byId("unit-title").textContent = `Unit ${index}`;
  byId("unit-summary").textContent =
    `Cluster ${cluster}, ${hits.toLocaleString("en")} ${hits === 1 ? "row" : "rows"}`;
  byId("unit-values").replaceChildren(
    ...features.map((feature, j) =>
      tableRow([feature.name, values[j], departureBar(values[j], feature)]),
    ),
  );
  byId("unit-rows-title").textContent =
    hits === 0 ? "No rows" : rows.length < hits ? `Its nearest rows (${rows.length})` : "Its rows";
  byId("unit-rows").replaceChildren(...(hits ? [headings, ...rows].map(tableRow) : []));
}

const steps = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns };
for (const map of maps) {
  map.addEventListener("mousemove", (event) => isHeld || show(unitUnder(event, map)));
  map.addEventListener("click", (event) => {
    const index = unitUnder(event, map);
    isHeld = !isHeld || index !== shown;
    show(index);
  });
  map.addEventListener("keydown", (event) => {
    if (!(event.key in steps)) return;
    event.preventDefault();
    if (units[shown + steps[event.key]]) show(shown + steps[event.key]);
  });
}
document.addEventListener("keydown", (event) => {
  if (event.key !== "Escape") return;
  isHeld = false;
  show(shown);
});

byId("unit").hidden = false;
show(units.reduce((fullest, unit, i) => (unit.hits > units[fullest].hits ? i : fullest), 0));
