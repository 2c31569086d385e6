"""The names that users give to pools, buffers and marks."""


def checked_name(name: object) -> str:
    if not isinstance(name, str):
        raise TypeError(f"name must be a string, not {name!r}.")
    if not name:
        raise ValueError("name must not be empty.")
    # A lone surrogate, as from an undecodable file name, could be neither scraped nor sent.
    return name.encode(errors="backslashreplace").decode()
