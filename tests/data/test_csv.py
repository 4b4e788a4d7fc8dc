import csv
import io
from contextlib import suppress
from typing import Any

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from optserve.data import Limits, Roles, source
from optserve.data import csv as reader
from optserve.data.cells import Notation, Spans
from optserve.errors import InputError
from tests.data.files import SEEDED, cells, dense, design, least_squares, refusal, stored

CLEAN = "x,size,y\n1,0.5,2\n2,-1.25,3\n3,1200.5,5\n4,8,9\n"
ROWS = CLEAN.partition("\n")[2]
X = [[1, 0.5], [2, -1.25], [3, 1200.5], [4, 8]]
SEMICOLONS = CLEAN.replace(",", ";")
DECIMAL_COMMAS = SEMICOLONS.replace(".", ",")

RESAVED: dict[str, str | bytes] = {
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "no final newline": CLEAN.rstrip(),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "semicolons": SEMICOLONS,
    "pipes": CLEAN.replace(",", "|"),
    "aligned with spaces": "  " + CLEAN.replace(",", " \t  ").replace("\n", " \n  "),
    "stray spaces": CLEAN.replace(",", " , ").replace("\n", "\xa0\n"),
    "quoted": '"' + CLEAN.replace(",", '",  "').replace("\n", '"\n"')[:-1],
    "decimal commas": DECIMAL_COMMAS,
    "thousands commas": CLEAN.replace("1200.5", '"1,200.5"'),
    "thousands points": DECIMAL_COMMAS.replace("1200", "1.200"),
    "thousands spaces": DECIMAL_COMMAS.replace("1200", "1\u202f200"),
    "thousands spaces alone": SEMICOLONS.replace("1200.5", "1 200.5"),
    "minus sign": CLEAN.replace("-", "\u2212"),
    "title": "Sales report\n\n" + CLEAN,
    "padded title": "Sales report,,\n,,\n" + CLEAN,
    "title with commas": "Sales, costs, and more\n\n" + CLEAN,
    "metadata": "Source,till 4\nYear,2020\n" + CLEAN,
    "sep line": "sep=;\n" + SEMICOLONS,
    "comments": "# made today\n# " + CLEAN,
    "blank rows": "\n" + CLEAN.replace("\n", '\n\n  \n,,\n,\n"","",""\n'),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators below the header": "x,size,y\n" + ROWS.replace("\n", ",\n"),
    "blank margin": "," + CLEAN.replace("\n", "\n,"),
}


@pytest.mark.parametrize("how", RESAVED)
def test_a_resaved_table_reads_like_the_clean_one(how: str) -> None:
    fit = design(RESAVED[how], target=-1)
    assert (list(fit.features), fit.target_name) == (["x", "size"], "y")
    assert (dense(fit).tolist(), fit.y.tolist()) == (X, [2, 3, 5, 9])


@pytest.mark.parametrize(
    "text",
    [ROWS, "junk\n" + ROWS, "Title,,\n" + ROWS, "sep=,\n" + ROWS, ROWS.replace(",", ";").replace(".", ",")],
)
def test_a_table_without_a_header_keeps_its_first_row(text: str) -> None:
    fit = design(text, target=-1)
    assert (list(fit.features), dense(fit).tolist()) == (["0", "1"], X)


def test_the_reading_is_reported_and_can_be_given_back() -> None:
    description = stored("Report\n" + DECIMAL_COMMAS).description
    options = {key: value for key, value in description.reading.items() if key != "compression"}
    assert options.items() >= {"separator": ";", "decimal": ",", "header": True, "skip_lines": 1}.items()
    assert "above line 2" in description.warnings[0]
    assert stored("Report\n" + DECIMAL_COMMAS, **options).description.table == description.table


def test_a_byte_order_mark_does_not_hide_the_first_column() -> None:
    fit = design('\ufeff"y","x"\r\n2,1\r\n3,2\r\n5,3\r\n9,4\r\n', target="y")
    assert_allclose(least_squares(fit), [2.3, -1])


def test_a_legacy_encoding_is_found_or_can_be_set() -> None:
    content = "Größe,Länge,y\n1,2,3\n".encode("cp1252")
    assert stored(content).description.name(0) == "Größe"
    assert stored("año,y\nEspaña,1\nMálaga,2\n".encode("cp1252")).description.name(0) == "año"
    assert (
        stored("x,ń\n1,2\n".encode("cp1250"), like=stored(content, encoding="cp1250")).description.name(1)
        == "ń"
    )
    assert stored(content, encoding="cp1252").description.name(0) == "Größe"
    assert "set encoding" in refusal(content, encoding="utf-8")


@pytest.mark.parametrize(
    ("text", "encoding"), [("25°C", "cp1252"), ("£5", "cp1252"), ("Köln " + "核拟顿归" * 6, "utf_8")]
)
def test_symbols_and_mixed_scripts_do_not_mislead_the_guess(text: str, encoding: str) -> None:
    content = "x;note\n" + "".join(f"{row};{text}\n" for row in range(60))
    assert stored(content.encode(encoding)).levels(1) == [text]


@pytest.mark.parametrize("cell", ["30 kg", "$1.50", "1,5 €", "7%", "(8.0)", "8.0-", "EUR 5"])
def test_amounts_are_text_only_with_a_warning(cell: str) -> None:
    description = stored("x;k;y\n" + f"{cell};a;b\n" * 20).description
    assert [column.name for column in description.table] == ["x", "k", "y"]
    assert "save them as plain numbers" in description.warnings[0]


def test_a_bar_inside_every_row_is_not_the_separator() -> None:
    assert cells(stored("47.05,1|2\n-15.6,a|b\n2.5,c|d\n"))["0"] == [47.05, -15.6, 2.5]


@pytest.mark.parametrize("word", ["None", "-"])
def test_one_word_for_every_gap_does_not_turn_numbers_into_categories(word: str) -> None:
    text = "x,y\n" + "".join(f"{row / 2},1\n{word},2\n" for row in range(40))
    assert refusal(text).startswith(f"line 3, column 'x': {word!r} is not a finite number")
    assert stored(text, missing_values=[word]).description.table[0].missing == 40
    assert stored("x,y\n" + f"1,1\n2,1\n{word},2\n" * 40).levels(0) == ["1", "2", word]


def test_a_space_between_thousands_needs_no_option() -> None:
    assert cells(stored("x;y\n77\xa0516;1\n30;2\n"))["x"] == [77516, 30]


def test_a_note_below_the_table_can_be_left_out() -> None:
    assert "max_rows" in refusal(CLEAN + "(4 rows)\n")
    assert cells(stored(CLEAN + "(4 rows)\n", max_rows=4)) == cells(stored(CLEAN))


@pytest.mark.parametrize("gap", ["", "NA", " n/a ", "NaN", "?", ".", "null"])
def test_a_missing_cell_takes_the_mean_and_says_so(gap: str) -> None:
    fit = design(f"x,y\n1,2\n{gap},3\n3,5\n4,9\n", target="y")
    assert_allclose(least_squares(fit), [2.214286, -1.154762], rtol=1e-6)
    assert fit.warnings == ["missing cells took their column's mean: 1 in 'x'"]


@pytest.mark.parametrize("cell", ["inf", "-Infinity", "1e999", "abc", "12 kg", "#DIV/0!", "1_000"])
def test_a_bad_cell_is_refused_with_its_line_and_column(cell: str) -> None:
    text = f'Title\nnote,x,y\n"two\nlines",1,2\n\n"","",""\nb,{cell},3\nc,3,5\nd,4,9\n'
    assert refusal(text).startswith(f"line 7, column 'x': {cell!r} is not a finite number")


@pytest.mark.parametrize(("row", "cause"), [("5,6", "found 2"), ("5,6,7,8", "found 4"), ('5,6,"7', "quote")])
def test_a_ragged_row_is_refused_with_its_line(row: str, cause: str) -> None:
    message = refusal(f"{CLEAN}\n{row}\n{ROWS}")
    assert message.startswith("line 7: ")
    assert cause in message


@pytest.mark.parametrize("top", ["x,y\n", "1,2\n"])
def test_a_ragged_first_row_is_not_taken_for_a_title(top: str) -> None:
    assert refusal(top + ROWS).startswith("line 1: expected 3 cells")


@pytest.mark.parametrize(
    ("text", "option", "value", "first"),
    [
        ("x;y\n1,200;1\n3,400;2\n", "thousands", ",", 1200),
        ("x;y\n1,200;1\n3,400;2\n", "decimal", ",", 1.2),
        ("x;y\n1.200;1\n3.400;2\n", "thousands", ".", 1200),
        ("0,1,2\n" + ROWS, "header", True, 1),
        ("1,one,2\n" + ROWS, "header", True, 1),
        ("x,7,y\n" + ROWS, "header", True, 1),
    ],
)
def test_what_is_ambiguous_is_refused_until_an_option_settles_it(
    text: str, option: str, value: Any, first: float
) -> None:
    assert option in refusal(text)
    assert dense(stored(text, **{option: value}).design(Roles(target=-1)))[0, 0] == first


def test_an_address_does_not_change_the_decimal_mark() -> None:
    fit = design("ip,x,y\n192.168.100.200,1.500,1\n192.168.100.201,0.5,2\n", target="y", exclude=("ip",))
    assert dense(fit).ravel().tolist() == [1.5, 0.5]


def test_late_rows_decide_types_too(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(reader, "BLOCK_CELLS", 1)
    text = "x,code,y\n" + "1,7,0\n" * 3000 + "1.5,A7,1\n" * 4000
    dataset = stored(text)
    assert dataset.levels(1) == ["7", "A7"]
    assert dense(dataset.design(Roles(target="y", exclude=("code",))))[-1, 0] == 1.5
    assert refusal(text + "x,A7,1\n").startswith("line 7002, column 'x'")
    assert refusal(text + "1,A7\n").startswith("line 7002: expected 3 cells")


def test_line_breaks_inside_quotes_hold_in_a_large_file() -> None:
    text = "x,note,y\n" + "".join(f'{row},"a\n{row % 7},b,1\nc",0\n' for row in range(250_000))
    assert_array_equal(dense(design(text, target="y", exclude=("note",))).ravel(), np.arange(250_000))


def test_a_column_can_be_declared_text() -> None:
    text = "rooms,y\n1,1\n2,1\n3+,0\n"
    assert "text_columns" in refusal(text)
    assert stored(text, text_columns=("rooms",)).levels(0) == ["1", "2", "3+"]
    assert "no column 'room'" in refusal(text, text_columns=("room",))


def test_repeated_and_missing_names_are_made_distinct() -> None:
    description = stored(",x,x,x_2\n0,1,2,3\n1,4,5,6\n").description
    assert [column.name for column in description.table] == ["0", "x", "x_3", "x_2"]
    assert len(description.warnings) == 2


@pytest.mark.parametrize("header", ["0,1,target", "sales,2020,2021"])
def test_counted_names_beside_a_word_are_a_header(header: str) -> None:
    assert dense(design(f"{header}\n{ROWS}", target=-1)).tolist() == X


def test_a_header_alone_is_refused() -> None:
    assert "no rows" in refusal("x,y\n")


def test_a_wide_table() -> None:
    values = np.random.default_rng(0).integers(100, size=(5, 10_000)) / 4
    text = "\n".join(
        ",".join(map(str, row)) for row in [[f"x{at}" for at in range(10_000)], *values.tolist()]
    )
    assert_array_equal(dense(design(text, target=0)), values[:, 1:])
    assert "limit `table_columns`" in refusal(text, limits=Limits(table_columns=9_999))


@pytest.mark.parametrize(("separator", "inside"), [";,", "\t,", ",\t", ",|", "|;"])
def test_another_separator_on_each_line_of_a_quoted_cell_is_text(separator: str, inside: str) -> None:
    address = f"Flat 2{inside} High Street\nLeeds{inside} UK"
    text = f"x{separator}label\n" + "".join(f'{x}{separator}"{address}"\n' for x in range(4))
    fit = design(text + f"4{separator}none\n", target="label")
    assert dense(fit)[:, 0].tolist() == [0, 1, 2, 3, 4]
    assert fit.y.tolist() == [address] * 4 + ["none"]


@settings(SEEDED, max_examples=60)
@given(
    st.lists(
        st.tuples(st.floats(-1e9, 1e9), st.text('pé ,;|\t"\n#', max_size=8).map("p{}q".format)),
        min_size=2,
        max_size=6,
    ),
    st.sampled_from(",;\t|"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_what_a_csv_writer_wrote_comes_back(
    rows: list[tuple[float, str]], separator: str, quoting: int
) -> None:
    # Blank lines and padding at a line's end are tidied even inside quotes.
    rows = [(0.5, "p"), *((x, label.replace("\n", "p\np")) for x, label in rows)]
    file = io.StringIO()
    csv.writer(file, delimiter=separator, quoting=quoting).writerows([("x", "label"), *rows])  # type: ignore[arg-type]
    fit = design(file.getvalue(), target="label")
    assert list(zip(dense(fit)[:, 0].tolist(), fit.y.tolist(), strict=True)) == rows


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("y,w,note\n1,1,a\n2,NA,b\n3,,c", 3),
        ("Title\n\ny,w,note\r\n1,1,a\r\n2,,b\r\n", 5),
        ('y,w,note\n1,1,"a\nb"\n\n,,\n2,,b\n3,,c\n', 6),
        ("y,w,note\n1,1,a\n\n2,,b", 4),
        ("y,w,note\n" + "1,1,a\n" * 400_000 + "2,,b\n", 400_002),
        ("y,w,note\n1,1,a\n\n1,1," + "a" * 200_000 + "\n2,,b\n", 5),
    ],
    ids=["plain", "title", "blank rows and a line break in a cell", "no last line end", "late", "long cell"],
)
def test_a_missing_weight_is_refused_with_its_line(text: str, line: int) -> None:
    with pytest.raises(InputError, match=f"the first on line {line};"):
        design(text, target="y", weights="w")


def test_an_empty_column_keeps_its_place_when_there_is_no_header() -> None:
    text = "1.5,,10,7\n2.5,,20,8\n"

    fit = design(text, target=2, exclude=(1,))

    assert (fit.y.tolist(), fit.X.tolist(), fit.features) == ([10, 20], [[1.5, 7], [2.5, 8]], ["0", "3"])
    with pytest.raises(InputError, match="add to exclude: '1'"):
        design(text, target=2)


def test_quotes_may_be_escaped_as_spark_does() -> None:
    assert stored('x,note\n1,"5\\" of \\"rain\\""\n2,"a\\\\b"\n').levels(1) == ['5" of "rain"', "a\\b"]
    assert stored('x,path\n1,"C:\\a\\"\n2,"""b"""\n').levels(1) == ["C:\\a\\", '"b"']


def test_no_cut_between_blocks_changes_a_table(monkeypatch: pytest.MonkeyPatch) -> None:
    text = "Title\r\nx,note\r\n" + '1.5,"a\r\n""b"""\r\n\r\n-2,größer\r\n' * 8
    whole = stored(text, encoding="utf-8")
    monkeypatch.setattr(reader, "HEAD_BYTES", 1)
    monkeypatch.setattr(reader, "HEAD_LINES", 8)
    for size in range(1, 30):
        monkeypatch.setattr(source, "BLOCK_BYTES", size)
        assert cells(stored(text, encoding="utf-8")) == cells(whole)
        assert refusal(text + "1,a,b\n", encoding="utf-8").startswith("line 35: ")


@settings(SEEDED, max_examples=30)
@given(st.lists(st.from_regex(r"[-+]?[0-9]{0,6}[.,]?[0-9]{0,4}[.:/é]?", fullmatch=True), max_size=40))
def test_short_cells_are_numbers_just_when_python_says_so(words: list[str]) -> None:
    def number(word: str) -> float:
        with suppress(ValueError):
            return float(word)
        return np.nan

    assert_array_equal(Notation(".", None, None).classify(Spans.of(words))[0], list(map(number, words)))


@pytest.mark.parametrize("top", ["x;k;on;y\n", "Title\nx;k;on;y\n", ""])
def test_decimal_commas_in_every_row_are_not_taken_for_separators(top: str) -> None:
    x, *_, y = cells(stored(top + "0,5;a;False;0,25\n" * 9)).values()
    assert (x, y) == ([0.5] * 9, [0.25] * 9)


@pytest.mark.parametrize(
    ("text", "first"),
    [
        ("Sales report 2024\n\nv0 (kg),v1 (kg)\n2.36,98 Main St\n28.84,49 Main St\n", [2.36, 28.84]),
        (
            "Export, all rows\n\nv0 (kg)|c1|v2 (kg)\n-19,53|46 Main St|a;b\n1,5|45 Main St|c;d\n",
            [-19.53, 1.5],
        ),
        ("-3.5,c|d,87\n-2.5,1|2,182\n1.5,a|b,218\n", [-3.5, -2.5, 1.5]),
    ],
)
def test_neither_a_title_nor_marks_in_text_decide_the_separator(text, first):
    assert next(iter(cells(stored(text)).values())) == first
