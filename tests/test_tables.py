import gzip

import numpy as np
import polars as pl
import pytest

from daskh2 import InputError
from daskh2.io.table_writer import write_table
from daskh2.io.tables import read_table
from daskh2.runtime import resources

CLEAN = "ID\tBETA\tNOTE\n007\t1.5\tx\n10E1\tNA\ty\nrs3\t-2e-3\tz\n"
SAVED_AS = {
    "clean": CLEAN,
    "spaces": CLEAN.replace("\t", " "),
    "aligned": "  " + CLEAN.replace("\t", "     ").replace("\n", " \n  "),
    "mixed": CLEAN.replace("\t", " ", 1)
    .replace("7\t", "7 ")
    .replace("1\t", "1 ")
    .replace("3\t-", "3 -"),
    "commas": CLEAN.replace("\t", ","),
    "commas and spaces": CLEAN.replace("\t", ", "),
    "semicolons": CLEAN.replace("\t", ";").replace("1.5", "1,5"),
    "quoted": '"' + CLEAN.replace("\t", '","').replace("\n", '"\n"')[:-1],
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "byte-order mark": "\ufeff" + CLEAN,
    "no final line end": CLEAN[:-1],
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n\t\t\n"),
    "preamble": "##key=a, b\n" * 70 + "#" + CLEAN,
    "comment": "# made by hand\n" + CLEAN,
    "title": "Height study\n\n" + CLEAN,
    "spreadsheet title": "Height study,,\n" + CLEAN.replace("\t", ","),
    "trailing separator": CLEAN.replace("\n", "\t\n"),
    "repeated header": CLEAN.replace("rs3", "ID\tBETA\tNOTE\nrs3"),
    "empty cell": CLEAN.replace("NA", ""),
    "other missing": CLEAN.replace("NA", "#n/a"),
}


def table_of(tmp_path, text, **options):
    path = tmp_path / "table.txt"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_table(path, **options)


@pytest.mark.parametrize("form", [*SAVED_AS, "gzip"])
def test_every_saved_form_reads_like_the_clean_file(tmp_path, form):
    table = table_of(tmp_path, SAVED_AS.get(form) or gzip.compress(CLEAN.encode(), mtime=0))
    assert table.columns == ["ID", "BETA", "NOTE"]
    assert table.cells["ID"].to_list() == ["007", "10E1", "rs3"]
    np.testing.assert_array_equal(table.numbers(table.require("beta")), [1.5, np.nan, -2e-3])


@pytest.mark.parametrize("form", ["clean", "aligned", "crlf", "cr", "preamble", "semicolons"])
@pytest.mark.parametrize("header", [True, False])
def test_pieces_change_nothing(tmp_path, monkeypatch, form, header):
    rows = "".join(f"rs{row}\t{row / 7}\t{'x' * (150 < row < 160)}\n" for row in range(300))
    rows = rows.replace("\t\n", "\tw\n") if form == "aligned" else rows
    separator = {"aligned": "  ", "semicolons": ";"}.get(form, "\t")
    text = SAVED_AS[form] + "\n" + (rows + "\n" + CLEAN[13:]).replace("\t", separator)

    def read(text):
        table = table_of(
            tmp_path, text, header=header, select=lambda names: dict(zip(names, (str, float, str)))
        )
        values = table.parse_numbers(table.columns[1])[0]
        return table.lines.tolist(), table.cells[:, [0, 2]].rows(), values.tobytes()

    whole = read(text)
    for size in (300, 2000):
        monkeypatch.setattr("daskh2.io.tables.PIECE_BYTES", size)
        assert read(text) == whole
        with pytest.raises(InputError, match=f"line {whole[0][-1] + 1}: 1 columns"):
            read(text + "short\n")


@pytest.mark.parametrize("size", range(700, 730, 3))
def test_no_row_is_cut_or_lost_between_pieces(tmp_path, monkeypatch, size):
    monkeypatch.setattr("daskh2.io.tables.PIECE_BYTES", size)
    notes = ["plain"] * 60 + [f'one\n"two"\n{row}' for row in range(200)]
    text = pl.DataFrame({"ID": range(260), "NOTE": notes}).write_csv()
    assert table_of(tmp_path, text).cells["NOTE"].to_list() == notes
    text = "rs0 NA\n" + "".join(f"rs{row} {row}\n" for row in range(1, 400))
    table = table_of(tmp_path, text, header=False, select=lambda names: {names[1]: float})
    assert table.numbers("column 2").tolist() == list(range(1, 400))


def test_an_empty_first_cell_does_not_shift_columns(tmp_path):
    table = table_of(tmp_path, CLEAN.replace("007", ""))
    assert table.cells.row(0) == (None, "1.5", "x")


def test_blanks_inside_tab_separated_cells_are_kept(tmp_path):
    table = table_of(tmp_path, CLEAN.replace("NOTE", "Study centre").replace("x", "New York"))
    assert table.cells["Study centre"].to_list() == ["New York", "y", "z"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("\ty", ""), "line 3: 2 columns, but line 1 has 3"),
        (CLEAN.replace("\ty", "\ty\tw"), "line 3: 4 columns, but line 1 has 3"),
        (CLEAN.replace("\ty", "").replace("\tz", "\tz\tw"), "line 3: 2 columns"),
        ("##a\n\n" + CLEAN.replace("NA", "tall"), "line 5: 'tall' in BETA is not a number"),
        (CLEAN.replace("NOTE", "BETA"), "two columns are called 'BETA'"),
        (CLEAN.replace("BETA", "B"), "no column BETA. Its columns are: ID, B, NOTE"),
        (CLEAN.replace("y", '"y'), "line 3: a quotation mark is not closed"),
        ("\n\n", "is empty"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-12], "truncated or damaged"),
    ],
)
def test_faults_are_named_with_their_line(tmp_path, text, message):
    with pytest.raises(InputError, match=message) as error:
        table = table_of(tmp_path, text)
        table.numbers(table.require("BETA"))
    assert "table.txt" in str(error.value)


def test_written_tables_read_back(tmp_path):
    write_table(tmp_path / "out.tsv.gz", pl.DataFrame({"a": ["x y", "z"], "b": [0.25, np.nan]}))
    assert gzip.decompress((tmp_path / "out.tsv.gz").read_bytes()) == b"a\tb\nx y\t0.25\nz\tNA\n"
    assert [path.name for path in tmp_path.iterdir()] == ["out.tsv.gz"]


def test_selected_text_stays_as_typed(tmp_path):
    (path := tmp_path / "table").write_text("ID X Y\n. . NA\nNA 1 2\n")
    table = read_table(path, select=lambda _: {"ID": str, "X": float, "Y": float})
    assert table.cells.rows() == [(".", None, None), ("NA", 1, 2)]


@pytest.mark.parametrize(("name", "pack"), [("big.txt", bytes), ("big.gz", gzip.compress)])
def test_a_file_too_large_for_the_memory_is_refused(tmp_path, name, pack):
    (tmp_path / name).write_bytes(pack(b"rs1 0.5\n" * 3_000_000))
    with resources(memory="350MB"), pytest.raises(InputError, match=f"{name}.*Raise --memory"):
        read_table(tmp_path / name, header=False)
