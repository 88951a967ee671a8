"""A model from its tensors: `headers` reads their shapes, `roles` sorts them, and `inference` gives the sizes."""
