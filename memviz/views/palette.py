"""The colours of every panel and figure. Each means one thing.

The sites' and the failures' are Okabe and Ito's, which readers with any common colour blindness
can tell apart. The rest differ in lightness, or by a pattern or a place of their own.
"""

from memviz.model.labels import Role

SITES = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#e3d534")

LIGHT = {
    "in-use": "#5d6878",
    "unknown": "#9aa3b0",
    "cached": "#d9dde3",
    "failure": "#d55e00",
    "outside": "#8c6d4f",
    "others": "#c9b79c",
    "gpu": "#332288",
    "synced": "#8677d1",
    "cpu": "#c9c0f2",
    "text": "#1f2328",
    "paper": "#ffffff",
}
# From the bottom of a stack up. Each has its colour in the dashboard's timeline.
ROLES = {
    Role.PARAMETER: SITES[0],
    Role.OPTIMIZER_STATE: SITES[1],
    Role.WORKSPACE: SITES[5],
    Role.BUFFER: LIGHT["unknown"],
    Role.OTHER: LIGHT["in-use"],
    Role.GRADIENT: SITES[2],
    Role.ACTIVATION: SITES[3],
    Role.TEMPORARY: SITES[4],
}
DARK = LIGHT | {
    "in-use": "#aab4c3",
    "unknown": "#707a89",
    "cached": "#3b414b",
    "failure": "#f07a28",
    "outside": "#c2a07c",
    "others": "#6b5b45",
    "gpu": "#d8d1fa",
    "synced": "#9587de",
    "cpu": "#5b4bb0",
    "text": "#e6e8eb",
    "paper": "#1a1c20",
}


def as_css() -> str:
    def variables(colours: dict[str, str]) -> str:
        return "".join(f"--mv-{name}:{colour};" for name, colour in colours.items())

    sites = "".join(f".memviz .mv-site-{n}{{--color:{colour}}}" for n, colour in enumerate(SITES))
    return f".memviz{{{variables(LIGHT)}}}.memviz[data-theme=dark]{{{variables(DARK)}}}{sites}"
