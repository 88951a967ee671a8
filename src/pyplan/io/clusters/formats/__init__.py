"""One reader for each tool's output. Each returns `Facts`, and `clusters.detection` chooses among them."""
