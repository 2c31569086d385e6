"""zlib-ng, which checksums and unpacks many times as fast, or zlib in an install that lacks it."""

from importlib import import_module
from importlib.util import find_spec

_NAMES = ("zlib_ng.gzip_ng", "zlib_ng.zlib_ng") if find_spec("zlib_ng") else ("gzip", "zlib")
gzip, zlib = map(import_module, _NAMES)
