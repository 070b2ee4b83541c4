import shutil

import numpy as np
import pandas as pd
import pytest

import jaxvq
from jaxvq.estimators.pipelines import user_codebook
from jaxvq.report.table import map_rows, units, write_report

NAME = "</script><script>window.ran=1</script>"
LABEL = "<img src=x onerror='window.ran=1'>"
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")


@pytest.fixture(scope="module")
def mapped(tmp_path_factory):
    kind = np.arange(90) % 3 == 0
    x = np.random.default_rng(0).normal(size=(90, 3)) + np.outer(kind, [20, -20, 0]) + 100
    frame = pd.DataFrame(x, columns=[NAME, "$x$", "noise"]).assign(kind=np.where(kind, LABEL, "b"))
    frame.loc[4, [NAME, "$x$", "noise"]] = np.nan
    frame.assign(name="confidential").to_csv(
        path := tmp_path_factory.mktemp("table") / "t.csv", index=False
    )
    return map_rows(
        jaxvq.io.read_table(path, label="kind", ignore=["name"]), jaxvq.SOM((4, 5)), n_clusters=2
    )


@pytest.fixture(scope="module")
def report(mapped, tmp_path_factory):
    write_report(path := tmp_path_factory.mktemp("page") / "report.html", mapped, title=NAME)
    return path


@pytest.fixture(scope="module")
def page(report):
    if CHROMIUM is None:
        pytest.skip("needs chromium on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-quic"])
        page, faults = browser.new_page(offline=True), []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda message: faults.append(message.text))
        page.on("request", lambda r: r.url.startswith(("file:", "data:")) or faults.append(r.url))
        page.goto(report.as_uri())
        yield page
        browser.close()
    assert not faults


def point_at(page, picture, som, unit):
    """Move to where the unit's centre must be, given a margin of 0.6 round the lattice."""
    image = page.locator(".map img").nth(picture)
    image.scroll_into_view_if_needed()
    box, (x, y) = image.bounding_box(), (som.positions_[unit] + 0.6) / (som.positions_.max(0) + 1.2)
    page.mouse.move(box["x"] + x * box["width"], box["y"] + y * box["height"])


def test_the_page_says_what_sets_a_cluster_apart(mapped, report):
    text = report.read_text()
    assert NAME not in text and LABEL not in text and "confidential" not in text
    smaller = text.partition("Cluster 1 <small>")[2].partition("</article>")[0]
    mean = mapped.x[::3, 1].mean()
    assert smaller.startswith("30 rows") and "noise" not in smaller
    assert "Low</span> $x$" in smaller and f"{mean:.1f} against" in smaller


def test_a_budget_keeps_each_units_nearest_row(mapped, monkeypatch):
    monkeypatch.setattr(units, "_ROW_BYTES", 1)
    rows = pd.DataFrame(mapped.assignment._asdict()).dropna()
    assert units.rows_to_show(mapped, 3).tolist() == list(rows.groupby("code")["distance"].idxmin())


def test_names_stay_text_and_every_picture_loads(page):
    assert page.evaluate("window.ran") is None
    assert page.inner_text("h1") == NAME and LABEL in page.inner_text(".legend")
    assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 7


@pytest.mark.parametrize("picture, unit", [(0, 0), (2, 19), (6, 9)])
def test_pointing_at_a_unit_shows_its_values_and_rows(page, mapped, picture, unit):
    point_at(page, picture, mapped.model[-1], unit)
    assert page.inner_text("#unit-title") == f"Unit {unit}"
    values = dict(r.split("\t")[:2] for r in page.locator("#unit-values tr").all_inner_texts())
    assert float(values["$x$"]) == pytest.approx(user_codebook(mapped.model)[unit, 1], abs=0.05)
    rows = page.locator("#unit-rows td:first-child").all_inner_texts()[1:]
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
