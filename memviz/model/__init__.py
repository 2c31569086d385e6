"""Plain data: events, readings, sites, units, errors, and how results print."""
