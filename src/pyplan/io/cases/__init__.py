"""The input of each solver that also runs by itself: `balance`, `place`, `schedule` and `allocate`."""
