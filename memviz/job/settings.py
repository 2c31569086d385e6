"""What the processes of a job are to do: the options of `memviz run`, and their variables."""

import argparse
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, get_args
from urllib.parse import urlsplit

from memviz.capture.source import DetailLevel
from memviz.formats.files import resolved
from memviz.metrics.bounds import MOST_SITES, MOST_WINDOW_SECONDS, WINDOW_SECONDS
from memviz.model.traits import libraries, library_named
from memviz.model.units import format_exact, parse_size

CAP_BYTES = 2**30
LEAST_CAP_BYTES = 2**16


@dataclass(frozen=True)
class Settings:
    """Each field but `overwrite` and `trial` is named after its option."""

    output: str | None = None
    overwrite: bool = False
    max_size: int = CAP_BYTES
    watch: tuple[str, ...] = ()
    detail: DetailLevel | None = None
    metrics_port: int | None = None
    metrics_host: str = "127.0.0.1"
    metrics_file_sd: str | None = None
    metrics_push: str | None = None
    metrics_textfile: str | None = None
    metrics_sites: int = 0
    metrics_window: int = WINDOW_SECONDS
    trial: dict[str, Any] | None = None
    """Under `memviz fit`, the fields of a `trial.Plan`."""

    @property
    def has_metrics(self) -> bool:
        return self.metrics_port is not None or bool(self.metrics_push or self.metrics_textfile)


def _output(text: str) -> str:
    if text == "-":
        raise ValueError("A recording can't go to standard output. Give a file's name")
    return str(resolved(text))


def _cap(text: str) -> int:
    if (size := parse_size(text)) < LEAST_CAP_BYTES:
        raise ValueError(f"It must be {format_exact(LEAST_CAP_BYTES)} or more")
    return size


def _one_of(*choices: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text not in choices:
            raise ValueError(f"{text!r} is not one of {', '.join(choices)}")
        return text

    return parse


def _libraries(text: str) -> tuple[str, ...]:
    names = (name.strip() for name in text.split(","))
    return tuple(_one_of(*libraries())(getattr(library_named(n), "name", n)) for n in names)


def _number(what: str, least: int, most: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not (text.isdecimal() and least <= int(text) <= most):
            raise ValueError(f"{text!r} is not {what}, from {least} to {most}")
        return int(text)

    return parse


def _host(text: str) -> str:
    if not (text and text.isascii() and all(0 < len(part) < 64 for part in text.split("."))):
        raise ValueError(f"{text!r} is not an address such as 0.0.0.0")
    return text


def _folder(text: str) -> str:
    path = os.path.realpath(os.path.expanduser(text))
    if not text or (os.path.exists(path) and not os.path.isdir(path)):
        raise ValueError(f"{text!r} is not a folder")
    return path


def _url(text: str) -> str:
    parts = urlsplit(url := text if "://" in text else f"http://{text}")
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("It must be a URL such as http://gateway:9091")
    return url


class Option(NamedTuple):
    flag: str
    value: str
    parse: Callable[[str], object]
    help: str

    @property
    def field(self) -> str:
        return self.flag.removeprefix("--").replace("-", "_")

    @property
    def variable(self) -> str:
        return f"MEMVIZ_{self.field.upper()}"


OPTIONS = (
    Option("--output", "FILE", _output, "record to this file"),
    Option(
        "--max-size",
        "SIZE",
        _cap,
        f"drop the oldest events to stay under this (default: {format_exact(CAP_BYTES)})",
    ),
    Option("--watch", "NAME", _libraries, f"may be repeated; one of {', '.join(libraries())}"),
    Option(
        "--detail",
        "LEVEL",
        _one_of(*get_args(DetailLevel)),
        "full, or counters, which leaves out call sites (default: full)",
    ),
    Option(
        "--metrics-port",
        "N",
        _number("a port", 0, 65535),
        "serve Prometheus metrics on this port, plus the local rank",
    ),
    Option("--metrics-host", "HOST", _host, f"listen here (default: {Settings.metrics_host})"),
    Option("--metrics-file-sd", "FOLDER", _folder, "tell Prometheus of the port by a file here"),
    Option("--metrics-push", "URL", _url, "send metrics to this Pushgateway"),
    Option("--metrics-textfile", "FOLDER", _folder, "write metrics here for node_exporter"),
    Option(
        "--metrics-sites",
        "N",
        _number("a count", 0, MOST_SITES),
        "add the bytes of each pool's top N lines",
    ),
    Option(
        "--metrics-window",
        "SECONDS",
        _number("a number of seconds", 1, MOST_WINDOW_SECONDS),
        f"how far back the recent peak and floor look (default: {WINDOW_SECONDS})",
    ),
)


def add_options(parser: argparse.ArgumentParser) -> None:
    for option in OPTIONS:
        flags = ["-o"] * (option.field == "output") + [option.flag]
        parser.add_argument(*flags, metavar=option.value, action="append", help=option.help)
    parser.add_argument("--overwrite", action="store_true", help="replace FILE if it exists")
    parser.epilog = "Each option with a value also has a variable, such as MEMVIZ_METRICS_PORT."


def settings_from(flags: Mapping[str, Any]) -> Settings:
    """The environment gives what the flags leave out. A ValueError names the one at fault."""
    fields: dict[str, Any] = {"overwrite": flags.get("overwrite", False)}
    for option in OPTIONS:
        name, text = option.variable, os.environ.get(option.variable) or None
        # Kubernetes sets MEMVIZ_METRICS_PORT=tcp://… for a Service that is named memviz-metrics.
        text = None if text and text.startswith("tcp://") else text
        if given := flags.get(option.field):
            name, text = option.flag, ",".join(given) if option.field == "watch" else given[-1]
        try:
            if text is not None:
                fields[option.field] = option.parse(text)
        except ValueError as error:
            raise ValueError(f"{name}: {error}") from None
    if flags.get("metrics_file_sd") and "metrics_port" not in fields:
        raise ValueError("--metrics-file-sd needs --metrics-port, which may be 0 for any free one")
    return Settings(**fields)
