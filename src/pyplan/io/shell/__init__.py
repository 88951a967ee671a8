"""As much of a shell as it takes to read a launch script. Nothing is ever run."""
