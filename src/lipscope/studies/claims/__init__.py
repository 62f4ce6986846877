"""One module for each claim of the papers. Each defines a `DESIGN`."""
