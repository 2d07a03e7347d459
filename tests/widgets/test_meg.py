import pandas as pd
import pytest
from playwright.sync_api import expect

import dotkit as dk
import dotkit_widgets as dw
from tests import browser


def test_site_correction_removes_simulated_site_variance():
    app = dw.dashboard("meg")
    app.variances["site"].value = 50
    before, after = app.dataset().share.sel(component="site")
    assert after < 0.05 < before
    for axes, fractions in zip(app.figure().axes, app.dataset().share, strict=True):
        assert [bar.get_height() for bar in axes.patches] == pytest.approx(fractions.values)


@pytest.mark.filterwarnings("ignore:Each subject has only one site")
def test_table_without_travelling_subjects_explains_missing_correction():
    table = dk.meg.simulate_table()
    app = dw.dashboard("meg", table=table.assign(subject=table.site + table.subject.astype(str)))
    assert app.dataset().sizes["stage"] == 1
    assert "nobody was measured" in app.sites.pane.object


def test_too_many_visits_for_divergences_still_gives_components():
    table = dk.meg.simulate_table(rows=3)
    large_table = pd.concat(table.assign(subject=table.subject + 100 * k) for k in range(17))
    app = dw.dashboard("meg", table=large_table, tab="Histograms")
    assert app.dataset().share.sizes["stage"] == 2 and "divergence" not in app.dataset()
    assert "groups, got 527" in app.sites.pane.object
    assert "groups, got 527" in app.pages["Histograms"].pane.object


def test_meg_dashboard_in_browser(tmp_path):
    table = dk.meg.simulate_table(rows=10).replace({"CTF": "<b>Zürich"})
    table.to_csv(tmp_path / "own.csv", sep=";", decimal=",", index=False)
    with browser.serve_dashboards(tmp_path) as address, browser.open_page(f"{address}/meg") as page:
        effects = page.locator("table")
        expect(effects).to_contain_text("Magnes")
        before = effects.inner_text()
        browser.get_slider(page, "Between sites").press("End")
        browser.wait_until(page, lambda: effects.inner_text() != before)
        browser.save_screenshot(page, "meg-shares")
        for tab, alt_text in [("Histograms", "Histograms"), ("Fields and", "Time courses")]:
            page.get_by_text(tab).first.click()
            expect(page.get_by_alt_text(alt_text).first).to_be_visible()
            browser.save_screenshot(page, "meg-" + alt_text)
        page.get_by_text("Shares and").click()
        page.get_by_label("Upload a file").set_input_files(tmp_path / "own.csv")
        expect(effects).to_contain_text("<b>Zürich")
        assert (
            dk.load(browser.download_file(page, "Save result")).simulated == 1
        )  # The table says so.


def test_rows_field_selects_the_deflection_that_the_message_names():
    table = dk.meg.simulate_table(dk.meg.PLANTED["P35m", "size_nAm"])
    combined = pd.concat([table.assign(deflection=name) for name in ("N20m", "P35m")])
    app = dw.dashboard("meg", table=combined)
    assert "“Rows to use” set to deflection=N20m" in app.message.pane.object
    app.where.value = "deflection=N20m"
    assert not app.message.pane.object and app.simulated
