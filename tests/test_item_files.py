"""Reading catalogues."""

import duckdb
import pytest

from tidefeed.errors import InputError
from tidefeed.streams.events import Item
from tidefeed.streams.files import FileOptions, read_items


def read(tmp_path, text, **options):
    path = tmp_path / "items"
    path.write_text(text, encoding="utf-8")
    items, problems = read_items(path, FileOptions(**options))
    return items, [(problem.line, problem.cause) for problem in problems.first]


def test_extra_columns_become_typed_attributes(tmp_path):
    items, problems = read(
        tmp_path,
        "SKU;Name;Genres;Price;Stock;On Sale;zip;region;available;published_at\n"
        "007;None;a| b;1.234,50;3;yes;00501;NA;0;2024-01-31\n"
        "\n"
        ";Lamp;;1;1;no;1;EU;1;\n"
        "7;;;9,5;N/A;No;10001;;TRUE;\n",
    )
    typed = {"price": 1234.5, "stock": 3, "on_sale": True, "zip": "00501", "region": "NA"}
    assert items == [
        Item("007", "None", ["a", "b"], typed, available=False, published_at=1706659200),
        Item("7", attributes={"price": 9.5, "on_sale": False, "zip": "10001"}, available=True),
    ]
    assert type(items[0].attributes["stock"]) is int
    assert problems == [(4, "`item_id` is missing")]


def test_one_stray_word_leaves_a_column_of_prices_numeric(tmp_path):
    items, problems = read(tmp_path, "id,price\n1,$5\n2,ask\n3,7.5 €\nTotal,12.5\n")
    assert problems == [(5, "this is a row of totals")]
    assert [item.attributes["price"] for item in items] == [5, "ask", 7.5]


def test_parquet_keeps_its_own_types(tmp_path):
    path = tmp_path / "items.parquet"
    with duckdb.connect() as database:
        database.execute(
            f"""COPY (SELECT 7.0::DOUBLE AS item_id, ['a|b'] AS categories, [0.5, 1] AS embedding,
                9.5 AS price, 3 AS stock, '42' AS size, true AS new, ['x'] AS tags) TO '{path}'"""
        )
    attributes = {"price": 9.5, "stock": 3, "size": "42", "new": True, "tags": ["x"]}
    expected = Item("7", categories=["a|b"], attributes=attributes, embedding=[0.5, 1.0])
    assert read_items(path).items == [expected]


def test_json_lines_hold_item_events_or_flat_objects(tmp_path):
    items, problems = read(
        tmp_path,
        '{"kind":"item","item_id":1,"title":null,"attributes":{"price":2}}\n'
        '{"id":"b","category":"x|y","price":3}\n'
        '{"kind":"forget","user_id":"u"}\n',
    )
    assert items == [
        Item("1", None, attributes={"price": 2}),
        Item("b", categories=["x", "y"], attributes={"price": 3}),
    ]
    assert problems == [(3, "a catalogue holds items, and `kind` is 'forget'")]


def test_the_catalogue_may_name_its_id_unlike_the_events(tmp_path):
    assert read(tmp_path, "sku\n1\n", columns={"item_id": "clicked"})[0] == [Item("1")]
    assert read(tmp_path, "ref\n1\n", columns={"item_id": "ref"})[0] == [Item("1")]
    both = {"item_id": "clicked", "items.item_id": "ref"}
    assert read(tmp_path, "ref\n1\n", columns=both)[0] == [Item("1")]
    with pytest.raises(InputError, match=r"'ref', 'title'. Add --column items.item_id=NAME"):
        read(tmp_path, "ref,title\n1,Lamp\n")
