"""The settings that a user already trains with, read as a plan. `pyplan.export` writes them."""
