"""The kinds of panel and variable that the dashboards are made of."""

from collections.abc import Mapping, Sequence
from typing import Any

from grafana_foundation_sdk.builders import (
    bargauge,
    common,
    dashboard,
    prometheus,
    stat,
    timeseries,
)
from grafana_foundation_sdk.models import common as options
from grafana_foundation_sdk.models import dashboard as models

SOURCE = options.DataSourceRef(type_val="prometheus", uid="${datasource}")

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = {
    "in use": "#0072b2",
    "stranded": "#d55e00",
    "cached": "#56b4e9",
    "outside": "#cc79a7",
    "peak": "#e69f00",
    "floor": "#009e73",
}
WARNING = COLOURS["stranded"]

Queries = Mapping[str, str]
"""Each legend, and its query."""


def board(uid: str, title: str, about: str, labels: Sequence[str], panels: Sequence[Any]) -> Any:
    """Each label gets a variable, which offers only what those before it leave."""
    links = dashboard.DashboardLink("memviz").type(models.DashboardLinkType.DASHBOARDS)
    result = (
        dashboard.Dashboard(title)
        .uid(uid)
        .description(about)
        .tags(["memviz"])
        .time("now-3h", "now")
        .refresh("30s")
        .tooltip(models.DashboardCursorSync.CROSSHAIR)
        .link(links.tags(["memviz"]).include_vars(True).keep_time(True))
        .with_variable(
            dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus")
        )
    )
    for index, label in enumerate(labels):
        result.with_variable(_variable(label, selector(labels[:index])))
    for number, panel in enumerate(panels, 1):
        result.with_panel(panel.id(number))
    return result.build()


def selector(labels: Sequence[str]) -> str:
    return ", ".join(f'{label}=~"${label.removesuffix("_id")}"' for label in labels)


def _variable(label: str, matchers: str) -> dashboard.QueryVariable:
    """All also matches a process that lacks the label, and a value with a newline."""
    query = f"label_values(memviz_reserved_bytes{{{matchers}}}, {label})"
    name = label.removesuffix("_id")
    return (
        dashboard.QueryVariable(name)
        .label(name.capitalize())
        .datasource(SOURCE)
        .query(query)
        .definition(query)
        .refresh(models.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(models.VariableSort.NATURAL_ASC)
        .multi(True)
        .include_all(True)
        .all_value("(?s).*")
        .current(models.VariableOption(selected=True, text=["All"], value=["$__all"]))
    )


def _filled(panel: Any, title: str, about: str, unit: str, queries: Queries, *, now: bool) -> Any:
    panel.title(title).description(about).unit(unit).datasource(SOURCE)
    for letter, (legend, query) in zip("ABCDEFGH", queries.items(), strict=False):
        target = prometheus.Dataquery().ref_id(letter).datasource(SOURCE).expr(query)
        target.legend_format(legend)
        panel.with_target(target.instant() if now else target.range())
        for word, colour in COLOURS.items():
            if legend.endswith(word):
                fixed = {"mode": "fixed", "fixedColor": colour}
                panel.override_by_query(letter, [models.DynamicConfigValue("color", fixed)])
    return panel


def _steps(warn_from: float | None) -> dashboard.ThresholdsConfig:
    steps = [models.Threshold(None, COLOURS["in use"])]
    steps += [models.Threshold(warn_from, WARNING)] * (warn_from is not None)
    return dashboard.ThresholdsConfig().mode(models.ThresholdsMode.ABSOLUTE).steps(steps)


def _latest() -> common.ReduceDataOptions:
    return common.ReduceDataOptions().calcs(["lastNotNull"])


def figure(title: str, about: str, unit: str, query: str, warn_from: float | None = None) -> Any:
    return (
        _filled(stat.Panel(), title, about, unit, {title: query}, now=True)
        .reduce_options(_latest())
        .graph_mode(options.BigValueGraphMode.NONE)
        .thresholds(_steps(warn_from))
        .span(4)
        .height(4)
    )


def bars(
    title: str,
    about: str,
    unit: str,
    queries: Queries,
    warn_from: float | None = None,
    most: float | None = None,
) -> Any:
    panel = (
        _filled(bargauge.Panel(), title, about, unit, queries, now=True)
        .reduce_options(_latest())
        .orientation(options.VizOrientation.HORIZONTAL)
        .display_mode(options.BarGaugeDisplayMode.BASIC)
        .color_scheme(dashboard.FieldColor().mode(models.FieldColorModeId.THRESHOLDS))
        .thresholds(_steps(warn_from))
        .min(0)
        .span(12)
        .height(9)
    )
    return panel if most is None else panel.max(most)


def lines(title: str, about: str, unit: str, queries: Queries, *, stacked: bool = False) -> Any:
    legend = (
        common.VizLegendOptions()
        .show_legend(True)
        .display_mode(options.LegendDisplayMode.TABLE)
        .placement(options.LegendPlacement.RIGHT)
        .calcs(["last"])
        .sort_by("Last")
        .sort_desc(True)
    )
    tooltip = common.VizTooltipOptions().mode(options.TooltipDisplayMode.MULTI)
    panel = (
        _filled(timeseries.Panel(), title, about, unit, queries, now=False)
        .legend(legend)
        .tooltip(tooltip.sort(options.SortOrder.DESCENDING))
        .show_points(options.VisibilityMode.NEVER)
        .axis_soft_min(0)
        .span(12)
        .height(9)
    )
    if stacked:
        panel.stacking(common.StackingConfig().mode(options.StackingMode.NORMAL)).fill_opacity(60)
    return panel
