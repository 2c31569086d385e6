"""The IPython shell in which the notebook programs run their cells."""

from IPython.core.interactiveshell import InteractiveShell

shell = InteractiveShell.instance()


def run(code):
    return shell.run_cell(code, store_history=True)
