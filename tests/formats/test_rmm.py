"""RMM logs. The truth is what RMM's statistics adaptor counted."""

import gzip
import json
import re

import pytest

import memviz
from tests.support.runs import DATA

LOG = (DATA / "rmm" / "sort.dev0.csv").read_text()
TRUE = json.loads((DATA / "rmm" / "sort.json").read_text())
HEADER, *LINES = LOG.splitlines()


@pytest.fixture
def read(tmp_path):
    def read(content, name="log.dev0.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return memviz.open(tmp_path / name)

    return read


def with_cells(change, delimiter=","):
    rows = [HEADER.split(","), *(change(*line.split(",")) for line in LINES)]
    return "".join(delimiter.join(row) + "\n" for row in rows)


def with_sizes(spell, delimiter=";"):
    return with_cells(lambda *c: [*c[:4], spell(int(c[4])), c[5]], delimiter)


def with_times(spell, delimiter=","):
    return with_cells(lambda *c: [c[0], spell(c[1]), *c[2:]], delimiter)


def log(*rows):
    return "\n".join([HEADER, *(f"7,{row},0" for row in rows), ""])


VARIANTS = {
    "as written": LOG,
    "gzipped": gzip.compress(LOG.encode()),
    "BOM and CRLF": "\ufeff" + LOG.replace("\n", "\r\n"),
    "CR": LOG.replace("\n", "\r"),
    "UTF-16 and tabs": LOG.replace(",", "\t").encode("utf-16"),
    "UTF-16 with no byte order mark": LOG.encode("utf-16-le"),
    "semicolons": "sep=;\n" + LOG.replace(",", ";"),
    "quotes": re.sub(r"[^,\n]+", r'"\g<0>"', LOG),
    "one cell a line": re.sub(r".+", r'"\g<0>"', LOG),
    "spaces": LOG.replace(",", " , "),
    "header case": LOG.replace(HEADER, HEADER.upper()),
    "titles": ('Größe, "Action" log,,\n\n,,,,,\n' + LOG).encode("cp1252"),
    "blank rows": LOG.replace("\n", "\n,,,,,\n\n"),
    "trailing columns": LOG.replace("\n", ",,\n"),
    "no last newline": LOG.rstrip(),
    "zeros after a crash": LOG + "\0" * 100,
    "header again": LOG.replace(LINES[9], f"{HEADER}\n{LINES[9]}"),
    "index column": "".join(f"{n or ''},{line}\n" for n, line in enumerate([HEADER, *LINES])),
    "reordered": "".join(",".join(line.split(",")[::-1]) + "\n" for line in [HEADER, *LINES]),
    "no thread": re.sub(r"(?m)^\w+,", "", LOG),
    "colon before microseconds": LOG.replace(".", ":"),
    "decimal comma": with_times(lambda time: time.replace(".", ","), ";"),
    "null as (nil)": re.sub(r"(?m),0$", ",(nil)", LOG),
    "null as 0x0": re.sub(r"(?m),0$", ",0x0", LOG),
    "thousands with commas": with_sizes(lambda size: f'"{size:,}"', ","),
    "thousands with points": with_sizes(lambda size: f"{size:,}".replace(",", ".")),
    "thousands with spaces": with_sizes(lambda size: f"{size:,}".replace(",", "\u00a0") + ",00"),
    "sizes as floats": with_sizes(lambda size: f"{size}.0"),
    "scientific with all digits": with_sizes(lambda size: f"{size:.10E}"),
}


@pytest.mark.parametrize("content", VARIANTS.values(), ids=VARIANTS)
def test_the_figures_are_rmms_own_however_the_log_was_saved(read, content):
    summary = read(content).summary()
    (pool,) = summary.pools
    assert (pool.name, pool.device, pool.allocations) == ("rmm", "cuda:0", TRUE["total_count"])
    assert (pool.requested_bytes, pool.peak_requested_bytes) == (
        TRUE["current_bytes"],
        TRUE["peak_bytes"],
    )
    assert summary.sites[0].blocks == TRUE["current_count"]
    assert summary == read(LOG).summary()


def test_what_the_log_lacks_is_unknown_or_an_estimate(read):
    summary = read(LOG, "log.dev3.csv").summary()
    (pool,) = summary.pools
    assert (pool.device, pool.reserved_bytes, pool.peak_reserved_bytes) == ("cuda:3", None, None)
    assert summary.devices[0].reserved_bytes is None
    assert pool.estimates == ("in_use_bytes", "peak_in_use_bytes")
    assert "device may be another" in str(read(LOG, "log.csv").summary())


@pytest.mark.parametrize(
    ("times", "seconds"),
    [
        (["23:59:59.5", "00:00:00.25"], 0.75),
        (["23:59:59.5", "00:00:00.5", "23:59:59.9", "00:00:01.5"], 2),
        (["20:00:00.0", "09:00:00.0", "19:00:00.0", "05:00:00.0"], 33 * 3600),
        (["02:59:59.0", "02:00:01.0"], 2),
        (["59:59.5", "00:01.0"], 1.5),
        (["11:59:59 PM", "12:00:02 AM"], 3),
        (["0.5", "0.75"], 6 * 3600),
        (["1899-12-30 03:00:00", "1899-12-30 03:00:01.5"], 1.5),
    ],
)
def test_time_goes_on_across_midnight_however_it_is_spelt(read, times, seconds):
    rows = [f"{time},allocate,{n + 1:#x}00,8" for n, time in enumerate(times)]
    assert read(log(*rows)).summary().duration_ns == seconds * 10**9


def test_a_last_line_cut_anywhere_is_left_out_and_said_to_be(read):
    whole = log("01:00:00.000001,allocate,0x100,5").replace(",0\n", ",0x55aa\n")
    last = "7,01:00:00.000002,allocate,0x200,1234,0x55aa"
    for length in range(1, len(last)):
        summary = read(whole + last[:length]).summary()
        assert (summary.pools[0].requested_bytes, summary.cut_short) == (5, True), last[:length]
        if (commas := last[:length].count(",")) < 5:  # as a spreadsheet saves it
            assert read(whole + last[:length] + "," * (5 - commas) + "\r\n").summary() == summary
    assert "line, 3, was cut short" in str(read(whole + last[:-9] + "\r\n\r\n").summary())
    assert read(whole + last).summary().pools[0].requested_bytes == 1239


def test_failures_and_empty_requests_hold_nothing(read):
    rows = ["allocate,(nil),0", "allocate failure,(nil),18446744073709551615", "free,0x0,0"]
    recording = read(log(*(f"01:00:00.0,{row}" for row in rows)))
    (pool,) = recording.summary().pools
    assert (pool.failures, pool.allocations, pool.peak_requested_bytes) == (1, 0, 0)


def test_a_free_with_no_allocation_was_live_from_the_start(read):
    rows = ["allocate,0x100,10", "free,0x100,10", "free,0x200,7"]
    (pool,) = read(log(*(f"01:00:00.0,{row}" for row in rows))).summary().pools
    assert (pool.requested_bytes, pool.peak_requested_bytes, pool.allocations) == (0, 17, 1)
    assert "peak_requested_bytes" in pool.lower_bounds


@pytest.mark.parametrize("backwards", [False, True])
@pytest.mark.parametrize("column", [1, 2, 3, 4])
def test_a_sorted_sheet_is_refused(read, column, backwards):
    rows = sorted(LINES, key=lambda line: line.split(",")[column], reverse=backwards)
    if rows != LINES:
        with pytest.raises(memviz.FormatError, match="sorted or filtered"):
            read("\n".join([HEADER, *rows]))
    else:
        assert (column, backwards) == (1, False)


def test_threads_rows_may_be_a_little_out_of_order_but_not_one_threads(read):
    rows = [
        f"{n % 2 + 1},01:00:00.{500 + n - n % 2 * 3},allocate,{n + 1:#x}0,8,0" for n in range(40)
    ]
    (pool,) = read("\n".join([HEADER, *rows])).summary().pools
    assert (pool.peak_requested_bytes, "requested_bytes" in pool.estimates) == (320, False)
    rows[10], rows[12] = rows[12], rows[10]
    assert "requested_bytes" in read("\n".join([HEADER, *rows])).summary().pools[0].estimates


@pytest.mark.parametrize("size", [0, 9])
def test_a_free_of_another_size_ends_the_block_and_is_doubted(read, size):
    rows = ["01:00:00.0,allocate,0x100,10", f"01:00:00.0,free,0x100,{size}"]
    (pool,) = read(log(*rows)).summary().pools
    assert (pool.requested_bytes, "requested_bytes" in pool.estimates) == (0, True)


def test_a_missing_row_makes_the_figures_estimates(read):
    (pool,) = read(LOG.replace(LINES[2] + "\n", "")).summary().pools
    assert "requested_bytes" in pool.estimates
    assert "line 4 does not follow" in pool.notes[-1]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (with_sizes(lambda size: f"{size:.2E}"), r"line 2 .* size '2.33E\+06' has lost digits"),
        (with_sizes(lambda size: f"{size:,}", ","), "line 2 .* more cells"),
        (with_sizes(lambda size: f"-{size}"), "line 2 .* not a whole number"),
        (with_times(lambda time: "soon"), "line 2 .* 'soon' is not a time"),
        (LOG.replace(LINES[4], LINES[4][:30]), "line 6 "),
        (LOG.replace("free", "reuse", 1), "line 4 .* 'reuse' is not allocate"),
        (LOG.replace("0x7f4f88000000", "0xzz", 1), "line 2 .* not an address"),
        (LOG.replace("Size", "Bytes"), "no Size column"),
    ],
    ids=range(8),
)
def test_what_cannot_be_read_is_refused_by_its_line(read, content, message):
    with pytest.raises(memviz.FormatError, match=message):
        read(content)
