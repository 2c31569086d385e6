"""The defaults and bounds of what metrics can be asked for."""

# The ledger keeps a little more than the longest window.
WINDOW_SECONDS, MOST_WINDOW_SECONDS = 60, 120
MOST_SITES = 50
