// Finds a row by its number or by a value that the page shows, and holds its unit.

const MOST_MATCHES = 8;
const listedIn = new Map(units.flatMap(({ rows }, unit) => rows.map(([number]) => [number, unit])));

// -1 for a row without a unit, and undefined for one that the page does not know.
function unitOfRow(number) {
  const { digits, width, text } = data.unitsOfRows;
  const spelled = [...text.slice((number - 1) * width, number * width)];
  if (!spelled.length) return listedIn.get(number);
  return spelled.reduce((sum, digit) => sum * digits.length + digits.indexOf(digit), 0) - 1;
}

// Without case or accents, so that "jose" finds José.
function folded(text) {
  return text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase();
}

// The page writes 3,750 in one place and 3750 in another. A comma elsewhere is a decimal mark.
// Equal numbers get one spelling, in which a whole number keeps more digits than a double has.
function numberIn(text) {
  const isGrouped = /^[-−]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?$/.test(text);
  const plain = text.replace("−", "-").replaceAll(",", isGrouped ? "" : ".");
  const whole = /^([-+]?\d+)(\.0*)?$/.exec(plain);
  if (whole) return String(BigInt(whole[1]));
  return plain && !Number.isNaN(Number(plain)) ? String(Number(plain)) : null;
}

// Row numbers, the best matches first, each with the cell that matches.
function rowsMatching(query) {
  const [text, number, matches] = [folded(query), numberIn(query), new Map()];
  const add = (row, why) => matches.has(row) || matches.set(row, why);
  const addCells = (fits) => {
    for (const [row, cells] of Object.entries(shownCells)) {
      const j = cells.findIndex(fits);
      if (j >= 0) add(Number(row), `its ${shownNames[j]} is ${cells[j]}`);
    }
  };
  const isEqual = (cell) => number !== null && numberIn(cell) === number;
  addCells((cell) => folded(cell) === text);
  addCells(isEqual);
  const asRow = Number(number);
  if (Number.isInteger(asRow) && asRow >= 1 && asRow <= data.nRows) add(asRow, "its row number");
  for (const [row, ...values] of units.flatMap(({ rows }) => rows)) {
    const j = values.findIndex(isEqual);
    if (j >= 0) add(row, `its ${features[j]} is ${values[j]}`);
  }
  addCells((cell) => folded(cell).includes(text));
  return [...matches];
}

function rowButton([number, why]) {
  const unit = unitOfRow(number);
  const place =
    unit === undefined
      ? "is beyond those that this page knows: see its code in rows.csv"
      : unit < 0
        ? "has no data, and so no unit"
        : `is in unit ${unit}, cluster ${units[unit].cluster}`;
  const button = document.createElement("button");
  Object.assign(button, { type: "button", className: "link" });
  button.textContent = `${rowName(number)} ${place}. Match: ${why}.`;
  button.addEventListener("click", () => {
    if (!(unit >= 0)) return forget();
    hold(unit, true, number);
    // On a phone the panel rises over the foot of the screen.
    if (isNarrow.matches) byId("search").scrollIntoView();
  });
  return button;
}

// Lets go of the row that was found before.
function forget() {
  if (sought === null) return;
  isHeld = false;
  panel.hidden ||= isNarrow.matches;
  show(shown, null);
  document.body.classList.add("unmarked");
}

function nothingFound() {
  const nSearched = Object.keys(shownCells).length;
  const hint = !shownNames.length
    ? " To search by a name, make the report with --show COLUMN."
    : nSearched < data.nRows
      ? ` Only ${counted(nSearched, "row")} can be found by ${shownNames.join(", ")}.`
      : "";
  const listed = listedIn.size < units.reduce((sum, { hits }) => sum + hits, 0)
    ? ` Only the ${counted(listedIn.size, "row")} that are listed can be found by a value.`
    : "";
  return `No row matches. Rows count from 1 to ${data.nRows.toLocaleString("en")}.${listed}${hint}`;
}

function list(matches, ifNone) {
  const buttons = matches.slice(0, MOST_MATCHES).map(rowButton);
  const more = matches.length - buttons.length;
  const last = more ? `And ${counted(more, "more row")}.` : buttons.length ? "" : ifNone;
  byId("found").replaceChildren(...buttons, last);
  if (buttons.length) buttons[0].click();
  else forget();
}

byId("search").hidden = false;
byId("search").addEventListener("submit", (event) => {
  event.preventDefault();
  const query = byId("query").value.trim();
  list(query ? rowsMatching(query) : [], query && nothingFound());
});
for (const link of document.querySelectorAll("[data-row]")) {
  link.addEventListener("click", () => {
    byId("query").value = link.dataset.row;
    list([[Number(link.dataset.row), "its row number"]]);
    byId("search").scrollIntoView();
  });
}
