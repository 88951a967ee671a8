"""A model from a built-in name, a Hugging Face config, a checkpoint, Megatron's flags or pyplan's own file."""

from pyplan.io.models.load import ModelSource, load_model

__all__ = ["ModelSource", "load_model"]
