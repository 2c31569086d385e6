"""Sites past the bound fold into one, and still add up."""

import memviz

watch, pool = memviz.watch(), memviz.ArenaPool(memviz.HostDevice())
for number in range(40_000):
    eval(compile("pool.allocate(1)", f"/project/{number}.py", "eval"))
sites = watch.summary().sites
assert len(sites) == 101 and sites[0].site == "(other)"
assert sum(site.in_use_bytes for site in sites) == 40_000 * 512
assert memviz.capture._native.current_stack() == memviz.capture._native.OTHER
