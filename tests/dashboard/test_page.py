import re
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect
from processes import KEYS, Server, click, two_tastes

MARKUP = '<img src=x onerror="alert(1)"><b>Tea</b>'
ODD_ID = '"><script>alert(1)</script>&k=1'
SETTINGS = """
[placements.saws]
filter = { category = "saw" }
[placements.tested]
[experiments.calm]
placements = ["tested"]
variants.control.share = 0.5
variants.none = { share = 0.5, holdout = true }
[experiments.makers]
by = "producer"
placements = ["saws"]
variants.control.share = 0.5
variants.plain = { share = 0.5, settings = { diversity = { kernel = "off" } } }
"""


def catalogue():
    return [
        {"kind": "item", "item_id": f"{kind}-{n}", "title": f"{kind} no. {n}", "categories": [kind]}
        | {"producer_id": f"maker-{n}"}
        for kind in ("tea", "saw")
        for n in range(5)
    ]


@pytest.fixture(scope="module")
def empty(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dashboard")
    (folder / "shop.toml").write_text(SETTINGS)
    keys = {f"server_{scope}_keys": KEYS[scope] for scope in ("read", "admin")}
    with Server(folder / "data", "--config", "shop.toml", **keys) as server:
        server.key = KEYS["admin"]
        yield server.ready()
        assert "Traceback" not in server.output


@pytest.fixture(scope="module")
def shop(empty):
    """The same server, so the test that needs it empty comes first."""
    odd = {"kind": "item", "item_id": ODD_ID, "title": MARKUP, "categories": [MARKUP]}
    empty.ok("/v1/events", [*catalogue(), odd, *two_tastes()])
    return empty


def enter(page, server, key=KEYS["admin"]):
    page.goto(f"http://127.0.0.1:{server.port}/")
    page.get_by_label("API key").fill(key)
    page.keyboard.press("Enter")


def visit(page, view):
    page.get_by_role("link", name=view).click()


def chart(page, title):
    return page.locator("figure", has=page.get_by_role("heading", name=title))


def shown(page):
    return page.locator("#feed li").evaluate_all("all => all.map(one => one.dataset.item)")


def test_an_empty_server_shows_no_figure_that_it_lacks(page, empty):
    enter(page, empty)
    expect(page.locator("#feed-empty")).to_contain_text("The catalogue is empty")
    expect(page.locator("#totals")).to_have_text("0 events · 0 users · 0 items")
    expect(chart(page, "Click rate")).to_contain_text("No items were shown")
    for title in ("Latency", "Lag", "Click rate", "Fallback share"):
        assert not re.search(r"\d", chart(page, title).locator("strong").first.inner_text())
    empty.ok("/v1/events", catalogue()[0])
    expect(page.locator("#feed li")).to_have_count(1)
    visit(page, "Models")
    expect(page.locator("#models")).to_contain_text("No model has been trained")


def test_a_click_by_keyboard_reshapes_the_feed_and_says_why(page, shop):
    enter(page, shop)
    page.locator('[data-item="saw-0"] button').focus()
    before = shop.stats()
    page.keyboard.press("Enter")
    expect(page.locator("#change")).to_contain_text("After a click on saw no. 0")
    assert "saw-0" not in shown(page)
    assert shown(page)[0].startswith("saw")
    expect(page.locator("#feed .caused").first).to_contain_text("saw no. 0")
    expect(page.locator("#feed button:focus")).to_have_count(1)
    visitor = page.locator("#visitor").inner_text()
    assert visitor.startswith("playground-")
    (deed,) = shop.ok("/dashboard/session", {"user_id": visitor})
    assert (deed["item_id"], deed["action"]) == ("saw-0", "click")
    after = shop.stats()
    assert (after["events"], after["slates"]) == (before["events"] + 1, before["slates"])

    shop.ok("/v1/events", click(visitor, "tea-0"))  # only the feed can tell the page of this
    expect(page.locator('[data-item="tea-0"]')).to_have_count(0)

    lookup = page.locator("#playground-why-not")
    lookup.get_by_label("Item title or id").fill("TEA NO. 3")
    page.keyboard.press("Enter")
    expect(lookup).to_contain_text("It is at position")
    page.locator("#placement").select_option("saws")
    expect(lookup).to_contain_text("It fails the placement's filter on `category`")
    assert sorted(shown(page)) == ["saw-1", "saw-2", "saw-3", "saw-4"]
    page.get_by_role("button", name="Start over").click()
    expect(page.locator("#feed li")).to_have_count(5)
    expect(page.locator("#visitor")).not_to_have_text(visitor)


def test_titles_and_ids_stay_text_and_fit_a_phone(page, shop):
    shop.ok("/v1/events", click(ODD_ID, ODD_ID))
    page.set_viewport_size({"width": 340, "height": 700})
    enter(page, shop)
    page.locator("#feed button", has_text=ODD_ID).click()
    expect(page.locator("#trail")).to_contain_text(MARKUP)
    expect(page.locator("#change")).to_contain_text(MARKUP)
    assert page.evaluate("() => document.documentElement.scrollWidth") == 340
    visit(page, "Users")
    page.get_by_label("User id").fill(ODD_ID)
    page.keyboard.press("Enter")
    expect(page.locator("#session")).to_contain_text(MARKUP)
    assert page.locator("main :is(img, b, script)").count() == 0
    assert page.evaluate("() => document.documentElement.scrollWidth") == 340


def test_a_key_is_asked_for_and_stays_out_of_urls(page, shop):
    enter(page, shop, "not-a-key")
    expect(page.locator("#key-refusal")).to_contain_text("does not know it")
    page.get_by_label("API key").fill(KEYS["read"])
    page.keyboard.press("Enter")
    expect(page.locator("#change")).to_contain_text("This key cannot write")
    assert page.locator("#feed button").count() == 0
    page.reload()
    visit(page, "Users")
    page.get_by_label("User id").fill("tea-fan-1")
    page.keyboard.press("Enter")
    expect(page.locator("#session")).to_contain_text("Sessions need an admin key")
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_label("API key")).to_be_visible()
    assert {urlsplit(url).netloc for url in page.urls} == {f"127.0.0.1:{shop.port}"}
    assert [url for url in page.urls if KEYS["read"] in url or "tea-fan" in url] == []


def test_the_charts_and_the_readout_follow_the_traffic(page, shop):
    enter(page, shop)
    expect(page.locator("#connection")).to_have_text("Live")
    for number in range(4):
        (first, *_) = shop.items(f"guest-{number}", k=5)
        shop.ok("/v1/events", click(f"guest-{number}", first))
    expect(chart(page, "Click rate").locator("strong")).to_have_text("20%")
    expect(chart(page, "Fallback share").locator("strong")).to_have_text("100%")
    for title in ("Latency", "Lag"):
        expect(chart(page, title).locator("strong").first).to_have_text(re.compile(r"\d m?s"))
    expect(chart(page, "Sources")).to_contain_text("trending")
    chart(page, "Traffic").get_by_role("img").press("ArrowLeft")
    expect(chart(page, "Traffic").locator(".to")).to_contain_text("at ")

    held_out = sum(not shop.items(f"tester-{n}", placement="tested") for n in range(30))
    shop.items("tester", placement="saws")
    visit(page, "Experiments")
    expect(page.get_by_role("region", name="Producers").locator("tbody tr")).to_have_count(5)
    expect(page.locator("#experiments")).to_contain_text(f"none: {held_out} users")
    expect(page.get_by_role("row", name="clicks per user")).to_contain_text("not clear")


def test_totals_of_two_processes_are_never_subtracted(page, shop):
    page.goto(f"http://127.0.0.1:{shop.port}/")
    rates, quantiles = page.evaluate("""async () => {
        const { Series, quantile } = await import("./dashboard/series.js");
        const series = new Series(), none = { sources: {}, latency: {}, lag: {} };
        for (const [time, process, events] of [[0, 1, 900], [2, 2, 0], [4, 1, 940], [6, 2, 8],
                [60, 2, 500]]) {
            series.add({ time, process, totals: { events }, ...none });
        }
        const buckets = { "0.5": 0, "1.0": 50, "5.0": 90, "+Inf": 100 };
        return [
            series.points.map((point) => point.events ?? null),
            [quantile(buckets, 0.25), quantile(buckets, 0.7), quantile(buckets, 0.99)],
        ];
    }""")
    assert rates == [10, 2, None]
    assert quantiles == [0.75, 3, 5]


def test_data_needs_a_key_and_the_page_has_a_strict_policy(shop):
    user, read = {"user_id": "tea-fan-1"}, {"Authorization": f"Bearer {KEYS['read']}"}
    token = {"Authorization": f"Bearer {shop.ok('/v1/tokens', user)['token']}"}
    calls = {"setup": None, "pulse": None, "models": None, "session": user}
    for name, body in (calls | {"cards": {"item_ids": []}, "search": {"text": "a"}}).items():
        assert shop.call(f"/dashboard/{name}", body, {})[0] == 401
        assert shop.call(f"/dashboard/{name}", body, token)[0] == 403
        assert shop.call(f"/dashboard/{name}", body, read)[0] == (403 if body is user else 200)
    connection = shop.connect()
    connection.request("GET", "/")
    policy = connection.getresponse().headers["Content-Security-Policy"]
    connection.close()
    assert policy.startswith("default-src 'none'")
    assert "unsafe" not in policy
