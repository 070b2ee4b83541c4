"""Self-contained pages: a table's map, and the papers' results."""
