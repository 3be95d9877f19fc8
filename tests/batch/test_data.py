"""Rows from files as people save them."""

import csv
import datetime as dt
import io
import json
from contextlib import suppress
from pathlib import Path

import openpyxl
import pandas
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import json_values

from node_engine import EngineError
from node_engine.batch.data import read_rows, rows_in_memory

ROWS = [{"code": "007", "text": "NA"}, {"code": "1.50", "text": "é, ou\nnon"}]


def read(name, content=None, wanted=("code", "text")):
    if content is not None:
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return [row.values for row in read_rows(Path(name), wanted)]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("d.csv", 'code,text\n007,NA\n1.50,"é, ou\nnon"\n'),
        ("D.CSV", '\ufeffcode;text\r\n007;NA\r\n;\r\n1.50;"é, ou\nnon"\r\n\r\n'),
        ("d.csv", 'sep=|\ncode|text\n007|NA\n1.50|"é, ou\nnon"'),
        ("d.csv", 'Tests\n\n,code,text,\n0,007,NA,\n1,1.50,"é, ou\nnon",\n'),
        ("d.csv", 'code,text\n007,NA\ncode,text\n1.50,"é, ou\nnon"\n'),
        ("d.tsv", 'code\ttext\n007\tNA\n1.50\t"é, ou\nnon"\n'),
        ("d.jsonl", "\ufeff" + "\r\n\r\n".join(map(json.dumps, ROWS))),
        ("d.jsonl", json.dumps(ROWS, indent=2)),
        ("d.json", "\n".join(map(json.dumps, ROWS))),
        ("d.json", json.dumps({"version": 2, "data": ROWS})),
        ("d.json", pandas.DataFrame(ROWS).to_json()),
        ("d.txt", "\n".join(map(json.dumps, ROWS))),
    ],
)
def test_each_way_of_saving_gives_the_same_rows(name, text):
    assert read(name, text) == ROWS


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("d.csv", "code,text\n1,a\n2,b,c\n", "line 3: the header has 2 columns, and this row has 3"),
        ("d.csv", 'code,text\n1,"a\n2,b\n', "line 2: a quoted cell is not closed"),
        ("d.csv", "code,text,code\n1,2,3\n", "two columns are named 'code'"),
        ("d.csv", "text,code\na,1\nb,2\nTotal,3\n", "line 4: the last row looks like a total"),
        ("d.csv", "code,text\n1,é\n".encode("cp1252"), "not UTF-8"),
        ("d.csv", "code,text\n1,é\n".encode("utf-16"), "not UTF-8"),
        ("d.jsonl", '{"code": 1}\n\n{code: 2}\n', "line 3: this is not valid JSON"),
        ("d.json", '[\n{"code": 1},\n"two"\n]', "line 3: a row must be an object"),
        ("d.json", '[{"code": 1},', "not valid JSON"),
        ("d.jsonl", '{"code": ' + "[" * 100_000, "nested too deep"),
        ("d.xlsx", "code,text", "not a workbook"),
        ("d.parquet", "code,text", "not a parquet file"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_bad_file_names_the_place_and_the_cause(name, content, message):
    with pytest.raises(EngineError, match=message):
        read(name, content)


def test_a_value_that_spells_a_columns_name_is_still_a_value():
    assert read("d.csv", "text\ntext\nb\n") == [{"text": "text"}, {"text": "b"}]
    assert read("d.csv", "a,b\n1,2\n3,text\n") == [{"a": "1", "b": "2"}, {"a": "3", "b": "text"}]


def test_a_workbook_with_a_cover_sheet_and_a_title():
    book = openpyxl.Workbook()
    book.active.append(["Read me"])
    sheet = book.create_sheet("Rows")
    for row in (
        ["March"],
        [],
        [" Code ", "text"],
        [3, "007"],
        [],
        [2.5, dt.date(2024, 1, 31)],
        [True, None],
        ["#N/A", 1],
    ):
        sheet.append(row)
    book.save("d.xlsx")
    rows = list(read_rows(Path("d.xlsx"), ["code", "text"]))
    assert (
        json.dumps([list(row.values.values()) for row in rows])
        == '[[3, "007"], [2.5, "2024-01-31"], [true, ""], ["#N/A", 1]]'
    )
    assert rows[1].place == "d.xlsx, sheet 'Rows', row 6"


def test_dataframes_and_parquet_keep_their_values():
    columns = {"n": pandas.array([1, None], dtype="Int64"), "x": [0.3, float("nan")], "tags": [["a"], []]}
    frame = pandas.DataFrame(columns | {"day": pandas.to_datetime(["2024-01-31", None])})
    frame.to_parquet("d.parquet")
    wanted = [{"n": 1, "x": 0.3, "tags": ["a"], "day": "2024-01-31T00:00:00"}]
    wanted.append({"n": None, "x": None, "tags": [], "day": None})
    assert (
        json.dumps(read("d.parquet")) == json.dumps([row.values for row in rows_in_memory(frame)]) == json.dumps(wanted)
    )


def test_a_folder_is_read_in_natural_order_from_its_shallowest_level(folder):
    for name in ("part10.jsonl", "part2.jsonl", "deeper/part1.jsonl", ".hidden.jsonl", "notes.md"):
        folder.write(f"data/{name}", {"code": name})
    assert read("data") == [{"code": "part2.jsonl"}, {"code": "part10.jsonl"}]


def test_numbers_are_read_as_spreadsheets_write_them(folder, batches):
    folder.code("def f(price: float, count: int, code: str): return [price, count, code]")
    table = "price;count;code\n1,5;1,200;1,5\n1.234,25;1 200;007\n1,234.25;3;a\n1,234;3;a\n"
    found = [line.outputs for line in batches.lines(batches.run("flow:f", folder.write("d.csv", table)))]
    assert [each and each["output"] for each in found] == [
        [1.5, 1200, "1,5"],
        [1234.25, 1200, "007"],
        [1234.25, 3, "a"],
        None,
    ]

    mixed = batches.run("flow:f", folder.write("d.csv", "price;count;code\n1.234;1;a\n2,5;1;a\n"))
    assert mixed.status == "Failed" and "line 3" in mixed.error and "could be in thousands" in mixed.error


cells = st.text(st.sampled_from("ab é,;|\t\"\n\r'=0"), max_size=6)


@given(st.lists(st.tuples(cells.map("x{}".format), cells), min_size=1, max_size=5), st.sampled_from(",;\t|"))
def test_any_table_is_read_back_exactly(rows, separator):
    csv.writer(text := io.StringIO(), delimiter=separator).writerows([("code", "text"), *rows])
    assert read("d.csv", text.getvalue()) == [{"code": code, "text": text} for code, text in rows]


@given(st.lists(st.fixed_dictionaries({"code": json_values}), max_size=4), st.booleans(), st.integers(0, 30))
def test_any_json_is_read_back_exactly_wherever_a_read_ends(rows, as_list, before_the_end):
    rows = [{"code": "x" * (2**18 - 14 - before_the_end)}, *rows, {"code": 0}]
    text = json.dumps(rows, ensure_ascii=False) if as_list else "\n".join(map(json.dumps, rows))
    assert json.dumps(read("d.json", text)) == json.dumps(rows)


@given(
    st.binary(max_size=40) | st.text('{}[]",:;\n\r\t code1\\u\0', max_size=40),
    st.sampled_from(["csv", "tsv", "json", "jsonl", "xlsx"]),
)
def test_any_bytes_give_rows_or_a_message(content, ending):
    with suppress(EngineError):
        assert all(isinstance(row, dict) for row in read(f"d.{ending}", content))


@pytest.mark.parametrize(("name", "form"), [("d.jsonl", '{"text": "%s"}'), ("d.csv", "text\n%s\n")])
def test_a_row_past_the_limit_is_refused(name, form):
    with pytest.raises(EngineError, match="up to 64 MB"):
        read(name, form % ("x" * 64 * 2**20))
