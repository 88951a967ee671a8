"""The kinds of figure. Each takes plain numbers and gives a `Figure` of boxes, lines, dots and text."""
