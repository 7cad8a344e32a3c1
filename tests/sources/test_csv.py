import csv
import io
import random

import pytest

from streamtok.errors import InputError
from tests.sources.helpers import Bad, convert, csv_bytes, put, texts_in
from tests.support import column, ids_of


@pytest.mark.parametrize(
    "data",
    [
        'id,text\n1,"a, b; c"\n2,007\n',
        '\ufeffid,text\r\n1,"a, b; c"\r\n2,007',
        'id,text\r1,"a, b; c"\r2,007\r',
        'id,text\r\r\n1,"a, b; c"\r\r\n2,007\r\r\n',
        'text\r\r\n"a, b; c"\r\r\n\r\r\n007\r\r\n',
        'id;text\n1;"a, b; c"\n2;007\n',
        "id\ttext\n1\ta, b; c\n2\t007\n",
        '"id"," Text "\n"1","a, b; c"\n"2","007"\n',
        'Export of notes\nid,text\n1,"a, b; c"\n2,007\n',
        'Export of notes;\n;\nid;text\n1;"a, b; c"\n2;007\n',
        'sep=;\nid;text\n1;"a, b; c"\n2;007\n',
        '\nid,text\n\n1,"a, b; c"\n,\n \n2,007\n,\n',
        'id,text,,\n1,"a, b; c",,\n2,007\n',
        'text\n"a, b; c"\n007\n',
        'Notes\n\ntext\n"a, b; c"\n007\n',
        'Text,text\nx,"a, b; c"\ny,007\n',
    ],
)
def test_ordinary_files_read_like_the_clean_one(tmp_path, data):
    assert texts_in(tmp_path / "a.csv", data) == ["a, b; c", "007"]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ("id;body\n1;a\n", r'no field "text" \(it has "id", "body"\)'),
        ("text,text\na,b\n", '2 columns named "text"'),
        ("1,some\n2,text\n3,more\n", "rows above it may be data"),
        ("some\ntext\nmore\n", "rows above it may be data"),
        ('id,text\n1,"never closed\n2,b\n', "never closed"),
    ],
)
def test_an_ambiguous_file_is_refused_with_the_cause(tmp_path, data, cause):
    with pytest.raises(InputError, match=cause):
        texts_in(tmp_path / "a.csv", data)


def test_bad_rows_have_their_line_and_cause(tmp_path):
    records = texts_in(tmp_path / "a.csv", b'id,text\n1,"a\nb"\n2,x,y\n3\n4,"Hi" he said\n5,caf\xe9\n6,a 5" disk\n7,\n')
    assert [record.line if isinstance(record, Bad) else record for record in records] == [
        "a\nb",
        4,
        5,
        6,
        7,
        'a 5" disk',
        "",
    ]
    for record, cause in zip(records[1:5], ["3 cells", "1 cells", "quote", "--encoding"], strict=True):
        assert cause in record.reason


def test_a_cell_of_five_megabytes_is_exact(tmp_path):
    text = 'a "line",\r\n' * 460_000
    assert texts_in(tmp_path / "a.csv", csv_bytes([{"text": text}, {"text": "b"}])) == [text, "b"]


def test_random_cells_are_exact_at_any_block_edge(tmp_path):
    rng = random.Random(4)
    for _ in range(150):
        cells = [
            "".join(rng.choices(['"', ",", ";", "\r\n", "\n", "\r", "é", " "], k=rng.randrange(6))) for _ in range(6)
        ]
        records = [{"before": cells[-n], "text": cells[n], "id": n} for n in range(6)]
        data = csv_bytes(records, delimiter=rng.choice(",;\t"), quoting=rng.choice([csv.QUOTE_ALL, csv.QUOTE_MINIMAL]))
        assert texts_in(tmp_path / "a.csv", data, task_bytes=rng.randrange(1, 20)) == cells, data


def test_random_bytes_split_into_the_rows_that_python_finds(tmp_path):
    rng = random.Random(5)
    for _ in range(300):
        body = "".join(rng.choices(['"', '"', ",", ",", "\n", "\r\n", "a", "b"], k=rng.randrange(25))) + "\nend,end\n"
        rows = list(csv.reader(io.StringIO(body, newline="")))
        path = put(tmp_path / "a.csv", "id,text\n" + body)
        if rows[-1] != ["end", "end"]:
            with pytest.raises(InputError, match="never closed"):
                texts_in(path)
            continue
        records = texts_in(path)
        assert records == texts_in(path, task_bytes=rng.randrange(1, 9)), body
        expected = iter(row[1] for row in rows if len(row) == 2)
        assert all(record in expected for record in records if not isinstance(record, Bad)), body
        assert sum(map(any, rows)) <= len(records) <= len(rows), body


def test_a_file_that_has_grown_goes_on_under_its_header(tmp_path):
    convert(put(tmp_path / "a.csv", "id;text\n1;one"), tmp_path / "out")
    convert(put(tmp_path / "a.csv", "id;text\n1;one\n2;two\n"), tmp_path / "out")
    assert column(tmp_path / "out") == [ids_of("one"), ids_of("two")]
