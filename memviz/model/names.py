"""The names that users give to pools, buffers and marks."""


def checked_name(name: object) -> str:
    if not isinstance(name, str):
        raise TypeError(f"name must be a string, not {name!r}.")
    if not name:
        raise ValueError("name must not be empty.")
    return text(name)


def text(value: object) -> str:
    """Checks a string from a user or a file, and escapes what UTF-8 can't encode."""
    if not isinstance(value, str):
        raise TypeError(f"expected text, but found a {type(value).__name__}")
    # A lone surrogate, as from an undecodable file name, could be neither scraped nor sent.
    return value.encode(errors="backslashreplace").decode()
