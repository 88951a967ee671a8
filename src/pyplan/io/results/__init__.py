"""pyplan's own answers, stored and read back."""
