"""A Megatron script or command line: its `arguments`, and the `model`, `stages` and `plan` that they describe."""
