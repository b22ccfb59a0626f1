"""The guide's own blocks, run in order, with only the ports changed."""

import csv
import re
import sys
from pathlib import Path

from playwright.sync_api import expect
from processes import ROOT, Process, Server, environment, free_ports, two_tastes

import tidefeed

GUIDE = (ROOT / "docs" / "guide.md").read_text()


class Shell(Server):
    """A script that ends by becoming the server."""

    def __init__(self, script, variables):
        command = f'tidefeed() {{ exec "{sys.executable}" -m tidefeed "$@"; }}'
        Process.__init__(self, ["bash", "-ec", f"{command}\n{script}"], "log", env=variables)


def write_exports(events, products):
    with open("events.csv", "w") as file:
        file.write(events)
        rows = [(one["user_id"], one["item_id"], "view", "2026-03-02") for one in two_tastes()]
        csv.writer(file, lineterminator="\n").writerows(rows)
    ids = [(kind, n) for kind in ("tea", "saw") for n in range(5)]
    rows = [f"{kind}-{n},{kind} no. {n},{kind},40,{n}\n" for kind, n in ids]
    Path("products.csv").write_text(products + "".join(rows))


def test_a_page_of_another_origin_follows_its_visitors_clicks(page, tmp_path, monkeypatch):
    port, shop_port = free_ports(2)
    guide = GUIDE.replace("8080", str(port)).replace("8000", str(shop_port))
    blocks = re.findall(r"```\w+\n(.*?)```", guide, re.DOTALL)
    events, products, importing, settings, serving, backend, html, updates = blocks
    monkeypatch.chdir(tmp_path)
    write_exports(events, products)
    for name, text in {"shop.toml": settings, "shop.py": backend, "shop.html": html}.items():
        Path(name).write_text(text)
    serving = serving.replace("tidefeed serve", "echo $SHOP_KEY > key; tidefeed serve")
    variables = environment({"server_port": port})
    with Shell(f"({importing})\n{serving.strip().removesuffix('&')}", variables) as server:
        server.ready()
        server.key = Path("key").read_text().strip()
        variables["SHOP_KEY"] = server.key
        with Process([sys.executable, "-u", "shop.py"], "shop.log", env=variables) as shop:
            shop.wait_for(lambda: "Running on" in shop.output)
            page.goto(f"http://127.0.0.1:{shop_port}/")
            page.get_by_role("button", name="saw no. 1").click()
            expect(page.get_by_role("listitem").first).to_contain_text(
                re.compile("^saw no. [234] .*saw no. 1")
            )
            assert page.get_by_role("button", name="no. 0").count() == 0  # out of stock
        assert server.stats()["clicks"] == 1
        assert [url for url in page.urls if server.key in url] == []
        with tidefeed.Client(f"http://127.0.0.1:{port}", server.key) as client:
            assert eval(updates, {"client": client}).accepted == 3
