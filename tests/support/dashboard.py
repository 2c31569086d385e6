"""Looks at a dashboard on a page, as a reader does."""

import pytest

HOSTILE = "<script>alert(1)</script><img src=x onerror=alert(2)>"

# The peak is 3 + 16 MiB, and at the failure 3 + 4 MiB are in use.
STORY = f"""import time, memviz
MiB, host = 2**20, memviz.HostDevice(capacity_bytes=2**26)
watch, pool = memviz.watch("cupy"), memviz.ArenaPool(host, name="frames", init_bytes=2**25)
buffer = memviz.SyncedMemory(4096, name={HOSTILE!r}, device=host)
def tell():
    weights = [pool.allocate(MiB) for _ in range(3)]
    time.sleep(0.1)
    spike = pool.allocate(16 * MiB)
    pool.free(spike)
    time.sleep(0.1)
    watch.mark({HOSTILE!r})
    result = pool.allocate(4 * MiB)
    for _ in range(30):
        buffer.mutable_cpu_data(), buffer.mutable_gpu_data()
    time.sleep(0.1)
    try:
        pool.allocate(128 * MiB)
    except memviz.OutOfMemoryError:
        time.sleep(0.1)
    pool.free(result)
    return weights
"""


def expect(locator):
    return pytest.importorskip("playwright.sync_api").expect(locator)


def shows(view, selector, text):
    view.locator(selector, has_text=text).first.wait_for()


def open_tab(view, name):
    view.get_by_role("tab", name=name).click()


def point_at(element, x, y):
    """In pixels from its corner."""
    element.scroll_into_view_if_needed()
    area = element.bounding_box()
    element.page.mouse.move(area["x"] + x, area["y"] + y)
    return area["x"] + x, area["y"] + y


def check_the_story(view):
    """All that needs no kernel, so it holds during a busy cell and in a report alike."""
    timeline, mouse = view.locator("[data-probe=timeline]"), view.page.mouse
    view.locator(".mv-to-failure").click()
    shows(view, ".mv-holders", "7.0 MiB in use at the failure")
    shows(view, ".mv-holders", "A request for 128.0 MiB failed.")
    shows(view, ".mv-findings", "out of memory")
    shows(view, ".mv-device", "cached")
    assert timeline.locator(".mv-layers path").count() >= 5
    assert timeline.locator("path.mv-failure").count() == 1

    # The spike lasted microseconds. It is drawn, and a click on it finds its blocks.
    view.locator(".mv-to-peak").click()
    shows(view, ".mv-holders", "at the peak")
    spike = float(timeline.locator(".mv-cursor").get_attribute("d")[1:].partition(",")[0])
    view.locator(".mv-jumps button").last.click()
    shows(view, ".mv-holders", "3.0 MiB in use")
    mouse.click(*point_at(timeline, spike, 120))
    shows(view, ".mv-holders", "19.0 MiB in use at the peak")
    open_tab(view, "Lines")
    shows(view, ".mv-site:first-child", "spike = pool.allocate(16 * MiB)")
    rows = [text.split("\t") for text in view.locator(".mv-site").all_inner_texts()]
    assert [(row[2].strip(), row[4].strip()) for row in rows[:2]] == [
        ("16.0 MiB", "1"),
        ("3.0 MiB", "3"),
    ]
    shows(view, ".mv-flame", "16.0 MiB")
    view.locator("th button", has_text="blocks").click()
    shows(view, ".mv-site:first-child", "weights = ")

    open_tab(view, "Segments")
    shows(view, ".mv-segments .mv-notes", "1 segment hold")
    shows(view, ".mv-segments .mv-notes", "4 blocks with 19.0 MiB in use")
    point_at(view.locator("[data-probe=segments]"), 100, 30)
    for words in ("16.0 MiB, in use", "spike = pool.allocate", " old, ", "stream"):
        shows(view, ".mv-tip", words)

    open_tab(view, "Buckets")
    shows(view, ".mv-bucket", "16.0 MiB")
    assert any(path.get_attribute("d") for path in view.locator("path.mv-heat").all())

    open_tab(view, "Head states")
    assert view.locator(".mv-lane b").inner_text() == HOSTILE
    shows(view, ".mv-lane", "ping-pong")
    assert view.locator("[data-edge='HEAD_AT_CPU>HEAD_AT_GPU']").text_content() == "30"
    assert view.locator("[data-edge='HEAD_AT_GPU>HEAD_AT_CPU']").text_content() == "29"
    assert view.locator("script, img").count() == 0

    point_at(timeline, spike - 20, 120)
    shows(view, ".mv-tip", "3.0 MiB")
    whole = timeline.locator(".mv-cursor").get_attribute("d")
    mouse.down()
    point_at(timeline, spike + 60, 120)
    mouse.up()
    expect(timeline.locator(".mv-cursor")).not_to_have_attribute("d", whole)
    view.locator(".mv-unzoom").click()
    expect(timeline.locator(".mv-cursor")).to_have_attribute("d", whole)
