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

// Row numbers, the best matches first.
function rowsMatching(query) {
  const number = /^\d[\d,]*$/.test(query) ? Number(query.replaceAll(",", "")) : 0;
  const cells = Object.entries(shownCells);
  const withCell = (fits) =>
    cells.filter(([, texts]) => texts.some((t) => fits(t.toLowerCase()))).map(([n]) => Number(n));
  const withValue = units
    .flatMap(({ rows }) => rows)
    .filter(([, ...values]) => values.some((v) => v !== "" && Number(v) === Number(query)));
  return [
    ...new Set([
      ...(number >= 1 && number <= data.nRows ? [number] : []),
      ...withCell((text) => text === query),
      ...withValue.map(([n]) => n),
      ...withCell((text) => text.includes(query)),
    ]),
  ];
}

function rowButton(number) {
  const unit = unitOfRow(number);
  const place =
    unit === undefined
      ? "is beyond those that this page knows: see its code in rows.csv"
      : unit < 0
        ? "has no data, and so no unit"
        : `is in unit ${unit}, cluster ${units[unit].cluster}`;
  const texts = shownCells[number] ? ` (${shownCells[number].join(", ")})` : "";
  const button = document.createElement("button");
  Object.assign(button, { type: "button", className: "link" });
  button.textContent = `Row ${number}${texts} ${place}.`;
  button.addEventListener("click", () => unit >= 0 && hold(unit, true, number));
  return button;
}

function nothingFound() {
  const nSearched = Object.keys(shownCells).length;
  const hint = !shownNames.length
    ? " To search by a name, make the report with --show COLUMN."
    : nSearched < data.nRows
      ? ` Only ${counted(nSearched, "row")} can be found by ${shownNames.join(", ")}.`
      : "";
  return `No row matches. Rows count from 1 to ${data.nRows.toLocaleString("en")}.${hint}`;
}

function find(query) {
  const matches = query ? rowsMatching(query) : [];
  const buttons = matches.slice(0, MOST_MATCHES).map(rowButton);
  const more = matches.length - buttons.length;
  const last = more ? `And ${counted(more, "more row")}.` : query && !buttons.length ? nothingFound() : "";
  byId("found").replaceChildren(...buttons, last);
  buttons[0]?.click();
}

byId("search").hidden = false;
byId("search").addEventListener("submit", (event) => {
  event.preventDefault();
  find(byId("query").value.trim().toLowerCase());
});
for (const link of document.querySelectorAll("[data-row]")) {
  link.addEventListener("click", () => {
    byId("query").value = link.dataset.row;
    find(link.dataset.row);
    byId("search").scrollIntoView();
  });
}
