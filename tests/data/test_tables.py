"""What holds for a table in every format."""

import datetime as dt
import gzip
import io
import json
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from optserve.data import Limits, csv, levels, source
from optserve.data.ingestion import load
from optserve.errors import InputError
from tests.data.files import SEEDED, cells, parquet, refusal, stored

Table = dict[str, list[Any]]

TABLE: Table = {
    "x": [0.1234567890123456, None, -1e-12],
    "count": [3, 0, None],
    "town": ['Köln, "old"', None, "Bonn"],
    "open": [True, False, None],
    "day": [dt.date(2024, 1, 2), None, dt.date(2024, 3, 4)],
    "y": [1, 2, 3],
}


def workbook(**sheets: list[Any]) -> bytes:
    book, file = openpyxl.Workbook(), io.BytesIO()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(list(row))
    book.save(file)
    return file.getvalue()


def arrow(table: Table, writer: Callable[..., Any]) -> bytes:
    file = io.BytesIO()
    with writer(file, pa.table(table).schema) as stream:
        stream.write_table(pa.table(table), max_chunksize=2)
    return file.getvalue()


def json_lines(table: Table) -> bytes:
    rows = (dict(zip(table, row, strict=True)) for row in zip(*table.values(), strict=True))
    return "".join(json.dumps(row, default=str) + "\n" for row in rows).encode()


SAVED: dict[str, Callable[[Table], bytes]] = {
    "csv": lambda table: pd.DataFrame(table).to_csv(index=False).encode(),
    "parquet": lambda table: parquet(**table),
    "arrow file": lambda table: arrow(table, pa.ipc.new_file),
    "arrow stream": lambda table: arrow(table, pa.ipc.new_stream),
    "jsonl": json_lines,
    "xlsx": lambda table: workbook(data=[table, *zip(*table.values(), strict=True)]),
}


def facts(dataset: Any) -> list[Any]:
    return [replace(column, first_missing_line=None) for column in dataset.description.table]


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("how", SAVED)
def test_a_table_gives_one_dataset_however_it_was_saved(how: str, pack: Callable[[bytes], bytes]) -> None:
    dataset = stored(pack(SAVED[how](TABLE)))

    assert cells(dataset) == TABLE | {"day": ["2024-01-02", None, "2024-03-04"]}
    assert (
        facts(dataset)
        == facts(load(TABLE))
        == facts(load(pd.DataFrame(TABLE)))
        == facts(load(pa.table(TABLE)))
    )
    assert (dataset.description.reading["format"], dataset.description.warnings) == (how.split()[0], ())


@settings(SEEDED, max_examples=25)
@given(
    st.lists(
        st.tuples(st.floats(allow_nan=False, allow_infinity=False), st.integers(-(2**63), 2**63 - 1)),
        min_size=1,
    )
)
def test_no_number_is_changed(rows: list[tuple[float, int]]) -> None:
    x, ids = map(list, zip(*rows, strict=True))
    expected = {"x": x, "id": ids if all(float(id) == id for id in ids) else list(map(str, ids))}
    for how in "csv", "parquet", "jsonl":
        assert cells(stored(SAVED[how]({"x": x, "id": ids}))) == expected


@pytest.mark.parametrize(
    ("how", "place"), [("csv", "line 3"), ("jsonl", "line 2"), ("xlsx", "row 3"), ("parquet", "row 2")]
)
def test_a_stray_word_is_refused_with_its_place_until_an_option_settles_it(how: str, place: str) -> None:
    content = SAVED[how]({"x": ["1.5", "n.d.", "-999"], "y": [1, 2, -999]})

    assert refusal(content).startswith(f"{place}, column 'x': 'n.d.' is not a finite number")
    assert cells(stored(content, missing_values=["N.D.", "-999"])) == {
        "x": [1.5, None, None],
        "y": [1, 2, None],
    }
    assert cells(stored(content, text_columns=["x", "y"])) == {
        "x": ["1.5", "n.d.", "-999"],
        "y": ["1", "2", "-999"],
    }
    assert cells(stored(content, column_names=["a", "b"], skip_columns=["a"])) == {"b": [1, 2, -999]}


def test_arrow_types_become_numbers_and_text() -> None:
    table = {
        "price": pa.array([Decimal("0.10"), None], pa.decimal128(20, 2)),
        "at": pa.array([dt.datetime(2024, 1, 2, 3, 4), dt.datetime(2024, 1, 2)], pa.timestamp("us", "UTC")),
        "took": [dt.timedelta(seconds=1.5), None],
        "grade": pa.array(["1", None]).dictionary_encode(),
        "zip": ["01234", "99999"],
        "raw": [b"\xff", None],
        "home": [{"floor": 2}, None],
        "tags": [["a"], []],
        "none": [None, None],
    }
    dataset = stored(content := parquet(**table))

    assert cells(dataset) == {
        "price": [0.1, None],
        "at": ["2024-01-02 03:04:00", "2024-01-02"],
        "took": [1.5, None],
        "grade": ["1", None],
        "zip": ["01234", "99999"],
        "raw": ["ff", None],
        "home.floor": [2, None],
        "none": [None, None],
    }
    assert re.match(r".*'tags'.*'zip'.*number_columns", " ".join(dataset.description.warnings))
    assert cells(stored(content, number_columns=["zip"]))["zip"] == [1234, 99999]
    assert refusal(parquet(x=[1.0, np.inf])).startswith("row 2, column 'x': 'inf'")


def test_a_frame_keeps_its_categories_and_not_its_row_numbers() -> None:
    frame = pd.DataFrame({"grade": pd.Categorical([3, 1]), "x": [1.5, np.nan]}, index=[7, 2])

    assert cells(stored(frame.to_parquet())) == cells(load(frame)) == {"grade": ["3", "1"], "x": [1.5, None]}
    assert cells(load(pd.DataFrame({0: [1, "a", "b", np.nan]}))) == {"0": ["1", "a", "b", None]}
    assert cells(load({"band": pd.Series(pd.cut([1, 9], [0, 2]))})) == {"band": ["(0.0, 2.0]", None]}
    with pytest.raises(InputError, match="equally long"):
        load({"x": [1], "y": [1, 2]})


def test_each_column_is_summarised() -> None:
    rng = np.random.default_rng(0)
    count = 50_000
    table = {
        "row": np.arange(count),
        "id": rng.permutation(count) * 1000,
        "x": np.where(np.arange(count) % 10, rng.integers(5000, size=count) / 4, np.nan),
        "town": rng.choice(list("abcdefg"), count, p=np.arange(1, 8) / 28),
    }
    row, id, x, town = load(table).description.table

    assert (row.distinct, row.rising, row.whole, id.rising) == (count, True, True, False)
    assert id.distinct == pytest.approx(count, rel=0.04)
    known = table["x"][~np.isnan(table["x"])]
    assert (x.missing, x.min, x.max, x.distinct, x.whole) == (
        5000,
        known.min(),
        known.max(),
        len(set(known)),
        False,
    )
    assert x.mean == pytest.approx(known.mean())
    assert list(town.commonest.items()) == [(level, (table["town"] == level).sum()) for level in "gfedc"]


def test_ids_are_kept_without_being_remembered(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(levels, "MOST_IDS", 20)
    monkeypatch.setattr(csv, "BLOCK_CELLS", 1)
    table = {"id": [f"user-{row}" for row in range(200)], "shop": [f"s{row // 8}" for row in range(200)]}

    dataset = stored(SAVED["csv"](table), limits=Limits(levels=60))

    assert cells(dataset) == table
    assert [column.coded for column in dataset.description.table] == [False, True]


def test_a_sheet_is_read_as_people_leave_it() -> None:
    rows = [
        [None, "Sales"],
        [],
        [None, "x", "y"],
        [None, 1.25, " 2 "],
        [],
        [None, "2,5", "#N/A"],
        [None, 3, 4],
    ]
    content = workbook(empty=[], notes=[["Made in May"]], data=rows, other=[["a", "b"], [1, 2]])

    dataset = stored(content)

    assert cells(dataset) == {"x": [1.25, 2.5, 3], "y": [2, None, 4]}
    assert "set sheet to read 'notes', 'other'" in dataset.description.warnings[0]
    assert cells(stored(content, sheet="other")) == cells(stored(content, sheet="3")) == {"a": [1], "b": [2]}
    assert "the sheets are" in refusal(content, sheet="Data")
    assert refusal(workbook(data=[*rows, [None, "#DIV/0!", 5]])).startswith("row 8, column 'x': '#DIV/0!'")


def test_small_files_cannot_unpack_into_huge_tables() -> None:
    book, file = openpyxl.Workbook(), io.BytesIO()
    book.active["A1"] = book.active["XFD1048576"] = 1
    book.save(file)
    assert "limit `sheet_cells`" in refusal(file.getvalue())
    for how in SAVED:
        content = SAVED[how]({"a": [0] * 1000, "b": [0] * 1000})
        assert "limit `decompressed_bytes`" in refusal(content, limits=Limits(decompressed_bytes=15_000))
        assert "limit `table_columns`" in refusal(content, limits=Limits(table_columns=1))


def test_json_keys_may_be_absent_nested_or_late(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(source, "BLOCK_BYTES", 16)
    text = '{"x": "1", "a": {"b": true}}\n\n{"x": NaN, "a": null}\n{"late": [1], "x": 2.5}'

    assert cells(stored(text)) == {"x": [1, None, 2.5], "a.b": [1, None, None], "late": [None, None, '["1"]']}
    assert refusal(text + '\n{"x": 1').startswith("line 5: ")
    assert refusal(text + "\n[1]").startswith("line 5: it is not an object")


@pytest.mark.parametrize("lines", ['{"x": 2}, 3', '{"x": 2},\n{"x": 3}', '{"x":\n{"x": 3}}', '{"x": "\n{"}'])
def test_json_lines_that_would_make_a_sound_array_are_still_refused(lines: str) -> None:
    assert refusal('{"x": 1}\n' + lines).startswith("line 2: ")


def test_distinct_values_are_counted_alike_in_one_block_and_in_many(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(source, "BLOCK_BYTES", 64)
    text = "".join(f'{{"x": {row * 7 % 300}}}\n' for row in range(900))
    assert stored(text).description.table[0].distinct == 300


def folder(path: Path, files: dict[str, bytes]) -> Path:
    for name, content in files.items():
        (path / name).parent.mkdir(parents=True, exist_ok=True)
        (path / name).write_bytes(content)
    return path


@pytest.mark.parametrize("how", SAVED)
def test_a_folder_of_parts_is_one_table(how: str, tmp_path: Path) -> None:
    files = {
        "_SUCCESS": b"done",
        "year=2023/.part-9.crc": b"crc",
        "year=2023/part-10": SAVED[how]({"code": ["B", "C"], "x": [2.5, 3]}),
        "year=2023/part-9": SAVED[how]({"x": [1], "code": ["7"]}),
        "year=2023/part-11": b"",
        "year=__HIVE_DEFAULT_PARTITION__/part-0": gzip.compress(SAVED[how]({"x": [4], "code": ["B"]})),
    }
    expected = {"x": [1, 2.5, 3, 4], "code": ["7", "B", "C", "B"], "year": [2023, 2023, 2023, None]}
    assert cells(load(folder(tmp_path, files))) == expected


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ({"b": b"x,y\n1,2\n3\n"}, "part 'b', line 3: expected 2"),
        ({"b": b"x,y\n1,oops\n"}, "part 'b', line 2, column 'y'"),
        ({"b": b"x,z\n1,2\n"}, "part 'b', its columns differ"),
        ({"b": b"p,q\n1,2\n"}, "part 'b', its columns differ"),
        ({"_delta_log/0.json": b"{}"}, "the folder is a Delta"),
    ],
)
def test_a_fault_in_a_folder_names_the_part(second: dict[str, bytes], message: str, tmp_path: Path) -> None:
    with pytest.raises(InputError, match="^" + message):
        load(folder(tmp_path, {"a": b"x,y\n1,2\n3,4\n", **second}))


@pytest.mark.parametrize(
    ("training", "test", "expected"),
    [
        ("x;c;y\n1.200,5;A;1\n2;B;2\n", "x;c\n1.200;7\n", {"x": [1200], "c": ["7"]}),
        ("x;c;y\n1,5;A;1\n2;B;2\n", "c,x\n7,1.200\n", {"c": ["7"], "x": [1.2]}),
        ("x;y\n1,5;1\n2;2\n", "x\n1,200\n", {"x": [1.2]}),
        ("x,c,y\n1,A,1\n2,B,2\n", "3,7,1\n", {"x": [3], "c": ["7"], "y": [1]}),
        ("A, B, 1\nC, D, 2\n", "|junk\nA, D\n", {"0": ["A"], "1": ["D"]}),
        ("sales,2020,2021\na,1,2\nb,3,4\n", "2021,sales\n5,a\n", {"2021": [5], "sales": ["a"]}),
        ("x,c,y\n1,A,1\n2,B,2\n", parquet(c=[7], x=["3"]), {"c": ["7"], "x": [3]}),
    ],
    ids=["marks", "saved another way", "one column", "no header", "none in either", "years", "Parquet"],
)
def test_a_test_file_is_read_like_its_training_file(
    training: str, test: str | bytes, expected: Table
) -> None:
    assert cells(stored(test, like=stored(training))) == expected


def test_levels_that_the_training_file_lacks_altogether_are_reported() -> None:
    (warning,) = stored("x,y\n1,no.\n2,yes.\n", like=stored("x,y\n1,no\n2,yes\n")).description.warnings
    assert re.search("'y'.*'no.'.*'no'", warning)


@pytest.mark.parametrize("how", ["parquet", "arrow file", "arrow stream", "xlsx"])
def test_a_truncated_file_is_never_taken_for_a_shorter_one(how: str) -> None:
    content = SAVED[how](TABLE)
    for length in [*range(64, len(content), len(content) // 20), len(content) - 8]:
        assert "truncated or damaged" in refusal(content[:length])


GOOD = [save(TABLE) for save in SAVED.values()]


@settings(SEEDED, max_examples=200)
@given(
    st.sampled_from(range(len(GOOD))),
    st.lists(st.tuples(st.integers(0, 10**4), st.integers(0, 255)), max_size=3),
)
def test_good_files_with_some_bytes_changed(which: int, changes: list[tuple[int, int]]) -> None:
    changed = bytearray(GOOD[which])
    for at, byte in changes:
        changed[at % len(changed)] = byte
    with suppress(InputError):
        dataset = stored(bytes(changed))
        json.dumps(
            [dataset.description.to_json(), cells(dataset)], allow_nan=False, ensure_ascii=False
        ).encode()


def test_columns_that_the_training_file_skipped_keep_their_places() -> None:
    training = stored("1,2,3\n", column_names=["id", "x", "y"], skip_columns=["id"])
    assert cells(stored("4,5,6\n", like=training)) == {"x": [5], "y": [6]}


@pytest.mark.parametrize(("label", "rows"), [("Total", 3), ("Summe", 20), (None, 20)])
def test_a_row_of_totals_is_not_taken_for_data(label: str | None, rows: int) -> None:
    table: Table = {
        "k": ["a"] * rows,
        "x": [row / 4 for row in range(1, rows + 1)],
        "y": [*range(2, rows + 2)],
    }
    totalled = {name: [*column, label if name == "k" else sum(column)] for name, column in table.items()}
    sheet = workbook(sales=[list(totalled), *zip(*totalled.values(), strict=True)])
    for content in sheet, pd.DataFrame(totalled).to_csv(index=False):
        assert f" {rows + 2} holds the totals" in refusal(content)
        assert cells(stored(content, max_rows=rows)) == table
        assert stored(content, max_rows=rows + 1).description.rows == rows + 1


@pytest.mark.parametrize("column", [[1, 2, 3], [2**row for row in range(20)], [1, *[0] * 20, 1]])
def test_a_last_row_that_is_near_a_sum_by_chance_is_data(column: list[int]) -> None:
    assert load({"x": column, "y": column}).description.rows == len(column)


def test_a_sheet_keeps_numbers_apart_from_text_with_points_between_thousands() -> None:
    sheet = workbook(sales=[("x", "y"), ("7.128,33", 2.655), ("2.655", 1), (2.655, 2)])
    assert cells(stored(sheet)) == {"x": [7128.33, 2655, 2.655], "y": [2.655, 1, 2]}


def test_a_parquet_footer_at_odds_with_itself_is_refused() -> None:
    # The schema is made to call the list's elements required, which its statistics contradict.
    content = parquet(i=[[0, 1], [2]], v=[[1.0, 2.0], [3.0]])
    assert "damaged" in refusal(content.replace(b"\x25\x02\x18\x07element", b"\x25\x00\x18\x07element"))
