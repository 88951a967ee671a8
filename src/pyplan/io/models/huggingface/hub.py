"""A config.json from the Hugging Face hub, through the optional huggingface_hub."""

import re

from pyplan.errors import InputError, quoted


def is_hub_name(text: str) -> bool:
    """`owner/name`, perhaps with `@revision`."""
    return bool(re.fullmatch(r"\w[\w.-]{0,95}/\w[\w.-]{0,95}(@[\w./-]{1,200})?", text))


def download_config(name: str) -> str:
    """The path of the file in the hub's own cache. No weights are fetched."""
    try:
        from huggingface_hub import hf_hub_download
    except ImportError:
        raise InputError(
            f"model: {quoted(name)} is not a file. To read it from the hub, run: pip install huggingface_hub"
        ) from None
    repository, _, revision = name.partition("@")
    try:
        return str(hf_hub_download(repository, "config.json", revision=revision or None))
    except Exception as error:  # Which kinds it raises depends on its version and on its HTTP library.
        causes = {
            "GatedRepoError": "it is gated. Accept its licence there, and set HF_TOKEN",
            "RepositoryNotFoundError": "it has no such model, or HF_TOKEN does not open it",
            "RevisionNotFoundError": "it has no such revision",
            "LocalEntryNotFoundError": "it cannot be reached, and the cache has no copy",
            "EntryNotFoundError": "the model has no config.json",
        }
        kinds = [kind.__name__ for kind in type(error).__mro__]
        cause = next((causes[kind] for kind in kinds if kind in causes), quoted(str(error)))
        raise InputError(f"model: {quoted(name)} is not a file, and the hub does not give it: {cause}.") from None
