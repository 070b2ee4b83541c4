import dataclasses
import re
import shutil

import numpy as np
import pandas as pd
import pytest

import jaxvq
from jaxvq.report.table import map_rows, units, write_report
from jaxvq.tables.pipelines import user_codebook

NAME = "</script><script>window.ran=1</script>"
LABEL = "<img src=x onerror='window.ran=1'>"
LONG = "a_name_that_goes_on_without_a_space_" * 3
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")


@pytest.fixture(scope="module")
def mapped(tmp_path_factory):
    kind = np.arange(90) % 3 == 0
    x = np.random.default_rng(0).normal(size=(90, 3)) + np.outer(kind, [20, -20, 0]) + 100
    frame = pd.DataFrame(x, columns=[NAME, "$x$", "noise"]).assign(kind=np.where(kind, LABEL, "b"))
    frame.loc[4, [NAME, "$x$", "noise"]] = np.nan
    frame.assign(name="confidential", who=[f"Person {i}" for i in range(90)], town="Hidden").to_csv(
        path := tmp_path_factory.mktemp("table") / "t.csv", index=False
    )
    return map_rows(
        jaxvq.io.read_table(path, label="kind", ignore=["name"]), jaxvq.SOM((4, 5)), n_clusters=2
    )


@pytest.fixture(scope="module")
def report(mapped, tmp_path_factory):
    path = tmp_path_factory.mktemp("page") / "report.html"
    write_report(path, mapped, title=NAME, show=["who", "kind"])
    return path


@pytest.fixture(scope="module")
def wide_report(tmp_path_factory):
    """Twelve clusters, long names, long numbers and a numeric label."""
    folder, x = tmp_path_factory.mktemp("wide"), np.random.default_rng(1).normal(size=(90, 4))
    pd.DataFrame(1e6 * (x + 20), columns=[LONG, "b", "c", "score"]).to_csv(folder / "t.csv")
    table = jaxvq.io.read_table(folder / "t.csv", label="score")
    write_report(folder / "r.html", map_rows(table, jaxvq.SOM((4, 5)), n_clusters=12), title=LONG)
    return folder / "r.html"


@pytest.fixture(scope="module")
def shop_report(tmp_path_factory):
    """Two groups cut into twelve clusters on a tall map, with a rating whose median is always 3."""
    folder, rng, group = (
        tmp_path_factory.mktemp("shop"),
        np.random.default_rng(2),
        np.arange(300) % 2,
    )
    frame = pd.DataFrame({"id": np.arange(300, 0, -1), "name": "Ann", "noise": rng.random(300)})
    frame["pay"] = rng.normal(60_000 + 60_000 * group, 5000).round(2)
    frame["mass"] = rng.normal(3000 + 800 * group, 60).round()
    frame["stars"] = 3 + (2 * group - 1) * (rng.random(300) < 0.35)
    frame.loc[7, ["name", "pay"]], frame.loc[9, "mass"] = ("José", 120944.39), 3750
    frame.to_csv(folder / "t.csv", index=False)
    table = jaxvq.io.read_table(folder / "t.csv", label="stars")
    found = map_rows(table, jaxvq.SOM((20, 4), random_state=0), n_clusters=12)
    write_report(folder / "r.html", found, show=["id", "name"])
    return folder / "r.html", found


@pytest.fixture(scope="module")
def browser():
    if CHROMIUM is None:
        pytest.skip("needs chromium on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        flags = ["--disable-quic", "--disable-background-networking"]
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=flags)
        yield browser
        browser.close()


@pytest.fixture
def visit(browser):
    page, faults = browser.new_page(offline=True), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda message: faults.append(message.text))
    page.on("request", lambda r: r.url.startswith(("file:", "data:")) or faults.append(r.url))

    def visit(path, width=1366):
        page.set_viewport_size({"width": width, "height": 800})
        page.goto(path.as_uri())
        return page

    yield visit
    page.close()
    assert not faults


@pytest.fixture
def page(visit, report):
    return visit(report)


def point_at(page, picture, som, unit):
    """Move to where the unit's centre must be, given a margin of 0.6 round the lattice."""
    image = page.locator(".map img").nth(picture)
    image.scroll_into_view_if_needed()
    box, (x, y) = image.bounding_box(), (som.positions_[unit] + 0.6) / (som.positions_.max(0) + 1.2)
    page.mouse.move(box["x"] + x * box["width"], box["y"] + y * box["height"])


def test_the_page_says_what_sets_a_cluster_apart(mapped, report):
    text = report.read_text()
    assert NAME not in text and LABEL not in text and "confidential" not in text
    assert "Hidden" not in text and "Person 17" in text
    smaller = text.partition("Cluster 1 <small>")[2].partition("</article>")[0]
    median = np.median(mapped.x[::3, 1])
    assert smaller.startswith("30 rows") and "noise" not in smaller
    assert "Low</span> $x$" in smaller and f"{median:.1f} against" in smaller


def test_a_budget_keeps_each_units_nearest_row(mapped, monkeypatch):
    monkeypatch.setattr(units, "_ROW_BYTES", 1)
    rows = pd.DataFrame(mapped.assignment._asdict()).dropna()
    assert units.rows_to_list(mapped, 3).tolist() == list(rows.groupby("code")["distance"].idxmin())


def test_names_stay_text_and_every_picture_loads(page):
    assert page.evaluate("window.ran") is None
    assert page.inner_text("h1") == NAME and LABEL in page.inner_text(".legend")
    assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 7


@pytest.mark.parametrize("picture, unit", [(0, 0), (2, 19), (6, 9)])
def test_pointing_at_a_unit_shows_its_values_and_rows(page, mapped, picture, unit):
    point_at(page, picture, mapped.model[-1], unit)
    assert page.inner_text("#unit-title") == f"Unit {unit}"
    assert page.locator("#unit-values-box th").all_inner_texts()[1:3] == [
        "Unit's value",
        "Its rows' median",
    ]
    own, typical = page.locator("#unit-values tr", has_text="$x$").inner_text().split("\t")[1:3]
    assert float(own) == pytest.approx(user_codebook(mapped.model)[unit, 1], abs=0.05)
    members = mapped.x[mapped.assignment.code == unit, 1]
    assert float(typical) == pytest.approx(np.median(members), abs=0.05)
    rows = page.locator("#unit-rows td:first-child").all_inner_texts()
    assert sorted(map(int, rows)) == list(np.flatnonzero(mapped.assignment.code == unit) + 1)
    assert page.evaluate("window.ran") is None


def test_a_click_holds_a_unit_and_keys_move_on(page, mapped):
    point_at(page, 0, mapped.model[-1], 6)
    page.mouse.down()
    page.mouse.up()
    point_at(page, 0, mapped.model[-1], 3)
    page.keyboard.press("ArrowDown")
    assert page.inner_text("#unit-title") == "Unit 11"
    page.keyboard.press("Escape")
    point_at(page, 0, mapped.model[-1], 2)
    assert page.inner_text("#unit-title") == "Unit 2"


def test_the_keyboard_is_explained_and_enter_holds_a_unit(page, mapped):
    assert "arrow keys" in page.inner_text("#unit-hint")
    point_at(page, 0, mapped.model[-1], 6)
    page.locator(".map").first.focus()
    page.keyboard.press("ArrowRight")
    page.keyboard.press("Enter")
    point_at(page, 0, mapped.model[-1], 3)
    assert page.inner_text("#unit-title") == "Unit 7"


def search(page, query):
    page.fill("#query", query)
    page.keyboard.press("Enter")
    return page.inner_text("#found")


@pytest.mark.parametrize("query, row", [("38", 38), ("person 7", 8), ("SON 61", 62)])
def test_a_row_is_found_and_its_unit_marked(page, mapped, query, row):
    unit = mapped.assignment.code[row - 1]
    assert search(page, query).startswith(f"Row {row} (Person {row - 1}, ")
    assert page.inner_text("#unit-title") == f"Unit {unit}"
    assert page.inner_text(".sought td:first-child") == str(row)
    marked = re.findall(r"[\d.]+", page.locator(".map g").first.get_attribute("transform"))
    assert list(map(float, marked)) == pytest.approx(mapped.model[-1].positions_[unit], abs=1e-3)


def test_the_search_says_why_it_finds_nothing(page):
    assert "has no data" in search(page, "5") and "No row matches" in search(page, "Hidden")
    assert "line N + 1 of rows.csv" in page.inner_text("#numbering")


def test_a_row_that_is_not_listed_is_still_found(visit, mapped, tmp_path, monkeypatch):
    monkeypatch.setattr(units, "_ROW_BYTES", 1)
    said = write_report(tmp_path / "r.html", mapped)
    page, row = visit(tmp_path / "r.html"), np.nanargmax(mapped.assignment.distance)
    assert f"is in unit {mapped.assignment.code[row]}," in search(page, str(row + 1))
    assert page.inner_text("#contents") == said and "of the 90 rows" in said
    assert "Person" not in page.content()


def test_a_label_that_names_each_row_is_not_shown_unasked(mapped, tmp_path):
    names = pd.Series(mapped.table.cells["who"], dtype=object)
    named = dataclasses.replace(mapped, table=dataclasses.replace(mapped.table, labels=names))
    write_report(tmp_path / "r.html", named)
    assert "Person" not in (tmp_path / "r.html").read_text()


def test_a_numeric_label_has_a_picture_and_the_candidates_their_scores(visit, wide_report):
    page = visit(wide_report)
    assert page.locator(".planes img").first.get_attribute("alt") == "score"
    assert page.inner_text("#candidates .taken").split()[-1] == "12"


def test_a_desktop_gives_a_units_rows_room(page):
    assert page.locator("#unit-rows-box").bounding_box()["width"] > 480
    page.click("#widen")
    assert page.locator("#unit-rows-box").bounding_box()["width"] > 1250


def test_a_phone_fits_the_page_and_can_close_the_panel(visit, wide_report):
    page = visit(wide_report, width=360)
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    sign = "frame => getComputedStyle(frame, '::before').content"
    assert "Scroll sideways" in page.locator(".scroll:has(.medians)").first.evaluate(sign)
    assert page.is_hidden("#unit")
    page.locator(".map").first.click()
    assert page.is_visible("#unit")
    page.click("#close")
    assert page.is_hidden("#unit")


def test_every_column_fits_on_a4(visit, wide_report):
    page = visit(wide_report, width=round((210 - 2 * 14) / 25.4 * 96))
    page.emulate_media(media="print")
    edges = "[...document.querySelectorAll('main *')].map(e => e.getBoundingClientRect().right)"
    assert max(page.evaluate(edges)) <= page.viewport_size["width"] + 1
    headings = page.locator(".medians thead th").all_inner_texts()
    assert [text for text in headings if text.isdigit()] == list(map(str, range(12)))


def test_the_page_claims_only_what_holds(visit, shop_report):
    page, found = visit(shop_report[0]), shop_report[1]
    lead = page.inner_text(".lead")
    assert "2 would stand apart" in lead and "No gaps" not in lead
    assert "cuts along noise may be arbitrary" in lead and "noise" not in page.inner_text(".cards")
    high = re.search(r"stars is high in clusters? ([\d, and]+)", lead)
    for cluster in map(int, re.findall(r"\d+", high[1])):
        assert (np.flatnonzero(found.of_row == cluster) % 2 == 1).all()


def test_the_search_finds_what_the_page_shows_and_says_why(visit, shop_report):
    page = visit(shop_report[0])
    first, second = search(page, "42").splitlines()[:2]
    assert first.startswith("Row 259 ") and first.endswith("its id is 42.")
    assert second.startswith("Row 42 ") and second.endswith("its row number.")
    assert re.search(r"Row 10 .*its mass is 3750", search(page, "3,750"))
    for query in "120944.39", "120,944.39", "jose":
        assert search(page, query).startswith("Row 8 (293, José)")
    assert "120944.39" in page.inner_text(".sought") and page.is_visible(".map svg")
    assert "No row matches" in search(page, "nobody")
    assert page.locator(".sought").count() == 0 and page.is_hidden(".map svg")


@pytest.fixture(scope="module")
def embedded(tmp_path_factory):
    """Embeddings with a wild row and a dead entry that follows the groups, beside 64-bit ids."""
    pytest.importorskip("pyarrow")
    folder, group = tmp_path_factory.mktemp("embedded"), np.arange(300) % 2
    x = np.random.default_rng(3).normal(size=(300, 4)) + np.outer(group, [0, 12, 0, 0])
    x[:, 0], x[7, 2], x[20] = 1e-33 * group, -0.8, 1e6
    frame = pd.DataFrame({"id": 2**62 + np.arange(300), "e": list(x.astype(np.float32))})
    frame.to_parquet(folder / "t.parquet")
    found = map_rows(jaxvq.io.read_table(folder / "t.parquet"), jaxvq.SOM((4, 5), random_state=0))
    write_report(folder / "r.html", found, show=["id", "E"])
    return folder / "r.html"


def test_neither_a_wild_vector_nor_a_dead_entry_describes_the_clusters(embedded):
    text = embedded.read_text()
    assert "They differ most in <b>e[1]</b>" in text and "stands out in no column" not in text
    assert re.search(r'not trained on row\s+<button[^>]*data-row="21"', text)


def test_long_ids_and_float32_cells_are_found_as_the_file_has_them(visit, embedded):
    page = visit(embedded)
    (found,) = search(page, f"{2**62 + 5:,}").splitlines()
    assert found.startswith("Row 6 ") and found.endswith(f"its id is {2**62 + 5}.")
    assert re.match(r"Row 8 .*its e\[2\] is -0.8\.", search(page, "-0.80"))
    assert "-0.8000" not in page.inner_text(".sought")


def test_a_phone_keeps_the_search_and_the_names_in_view(visit, shop_report):
    page = visit(shop_report[0], width=390)
    search(page, "jose")
    box, panel = (page.locator(part).bounding_box() for part in ("#query", "#unit"))
    assert -1 <= box["y"] < panel["y"] - box["height"] and "José" in page.inner_text("#unit-head")
    frame = page.locator(".scroll:has(.medians)").first
    assert frame.evaluate("frame => (frame.scrollLeft = 999, frame.scrollLeft)") > 100
    assert frame.locator("tbody th").first.bounding_box()["x"] >= 0


def test_a_tall_map_fits_on_one_sheet(visit, shop_report):
    page = visit(shop_report[0], width=round((210 - 2 * 14) / 25.4 * 96))
    page.emulate_media(media="print")
    heights = "[...document.querySelectorAll('figure')].map(e => e.offsetHeight)"
    assert max(page.evaluate(heights)) < (297 - 2 * 14) / 25.4 * 96
