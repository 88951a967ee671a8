"""Results as pages, pictures and traces: `pages` arranges `figures` and other `blocks`, and `render` writes them."""
