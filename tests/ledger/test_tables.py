import pytest

from memviz.model.tables import Table
from memviz.model.units import format_bytes, format_exact, format_hit_rate


def test_columns_line_up_also_with_wide_characters():
    table = Table("Title", ["name", ">size"], [["重み", "1 B"], ["a", "10.0 KiB"]], ["A note."])
    assert table.text().splitlines() == [
        "Title",
        "name      size",
        "----  --------",
        "重み       1 B",
        "a     10.0 KiB",
        "A note.",
    ]


def test_users_text_stays_text():
    name = "<img src=x>\n\x1b[31m"
    table = Table(name, ["name"], [[name]], [name])
    assert "<img" not in table.html()
    assert table.html().count("&lt;img src=x&gt;") == 3
    assert table.text().count(r"<img src=x>\n\x1b[31m") == 3


@pytest.mark.parametrize(
    ("nbytes", "text"),
    [(None, "unknown"), (1023, "1023 B"), (1536, "1.5 KiB"), (2**20 - 1, "1.0 MiB")],
)
def test_sizes(nbytes, text):
    assert format_bytes(nbytes) == text


def test_figures_that_differ_do_not_look_alike():
    assert [format_exact(2**20), format_exact(2**20 + 32)] == ["1 MiB", "1,048,608 B"]
    assert [format_hit_rate(9999, 1), format_hit_rate(1, 0)] == ["99%", "100%"]
