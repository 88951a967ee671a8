"""One page for each kind of result: which figures, tables and sentences it has, and in what order."""
