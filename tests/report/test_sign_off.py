"""The views of a sign-off, of the layers' costs and of their resolutions, in Chromium."""

import numpy as np
import pytest

import workbench
from tests.accuracy.models import WORDS, genai_folder, language_model, texts
from tests.fakes import faulty, garbled
from tests.report.results import ruined

expect = pytest.importorskip("playwright.sync_api", reason="needs playwright").expect
from tests.report.explorer import PHONE  # noqa: E402


def test_an_unusable_report_says_what_to_do_on_a_phones_first_screen(explore):
    page = explore(ruined(), **PHONE).page
    assert page.inner_text("h1").startswith("UNUSABLE")
    expect(page.get_by_text("result.remedy()")).to_be_in_viewport(ratio=1)


def test_each_metric_shows_its_interval_and_its_bound(explore):
    page, accuracy = explore(ruined(), **PHONE).page, ruined().metrics.iloc[0]
    figures = f"{accuracy.shipped:.4g} {accuracy.difference:+.3g} {accuracy.low:+.3g} to {accuracy.high:+.3g}"
    assert " ".join(page.inner_text("#metrics tbody tr").split()) == f"accuracy misses ≥ 0.99 1 {figures}"
    zero, span = page.locator("#metrics svg").first.locator("line").all()
    assert (
        float(span.get_attribute("x1")[:-1])
        < float(span.get_attribute("x2")[:-1])
        < float(zero.get_attribute("x1")[:-1])
    )


def test_the_samples_that_got_worse_show_their_pictures_and_both_answers(explore):
    ui, worse = explore(ruined()), ruined().regressions.head(6)
    grid = ui.grid("Got worse")
    for heading, column in ("#", "sample"), ("original's answer", "original"), ("shipped answer", "shipped"):
        assert ui.column(grid, heading) == list(map(str, worse[column]))
    assert grid.locator("img").evaluate_all("images => images.map(image => image.naturalWidth)") == [8] * 6
    assert ui.column(ui.samples, "#")[:6] == ui.column(grid, "#")  # most are unchecked, and the worst is ok
    grid.locator("tbody tr").nth(2).click()
    expect(ui.samples.locator("[aria-selected=true] td").first).to_have_text(str(worse["sample"][2]))


def test_texts_that_got_worse_show_their_words(explore, tmp_path):
    pytest.importorskip("tokenizers")
    folder = genai_folder(tmp_path, language_model())
    result = workbench.evaluate(folder, faulty({"logits": garbled}), given := texts(3))
    ui, worst = explore(result, **PHONE), result.regressions.iloc[0]
    cells = ui.grid("Got worse").locator("tbody tr").first.locator("td:visible").all_inner_texts()
    assert given[worst["sample"]].startswith(cells[1].rstrip("…")) and len(cells[1]) > 10
    assert cells[2:] == [f"'{WORDS[token]}' ({token})" for token in (worst.original, worst.shipped)]


def test_the_layers_are_ranked_by_cost_and_open_in_the_explorer(explore):
    ui, losses = explore(ruined()), ruined().quantization
    grid = ui.grid("Costs")
    assert ui.column(grid, "layer") == list(losses.nlargest(6, "cost").name)
    ui.expect_selected(losses.name[losses.cost.idxmax()])
    grid.get_by_role("button", name="SQNR so far").click()
    assert ui.column(grid, "layer") == list(losses.nsmallest(6, "sqnr_db").name)
    grid.locator("tbody tr").last.press("End")
    ui.expect_selected(ui.column(grid, "layer")[-1])
    ui.page.keyboard.press("Home")
    grid.get_by_text("fc", exact=True).click()
    ui.expect_selected("fc")
    expect(ui.inspector.locator("h3")).to_be_in_viewport()


def test_each_layers_resolution_shows_in_the_table_and_the_plot(explore):
    ui, layers = explore(ruined()), ruined().layers
    shown = [float(cell.strip("%")) / 100 for cell in ui.column(ui.table, "resolution")]
    np.testing.assert_allclose(shown, layers.resolution, rtol=0.05)
    ui.page.mouse.move(*ui.in_plot(3))
    expect(ui.root.get_by_role("tooltip")).to_contain_text(f"resolution: {100 * shown[3]:.2g}%")
