"""Fetches a model's config.json, and nothing else, from the Hugging Face Hub."""

from pathlib import Path

from ._base_errors import UnknownModelError


def _reason(error: Exception) -> str:
    from huggingface_hub import constants, errors

    cause = error.__cause__ or error
    if isinstance(error, errors.GatedRepoError):
        return "it is gated: ask for access on its page, and log in or set HF_TOKEN"
    if isinstance(error, errors.RepositoryNotFoundError):
        return "the Hub has no such model, or it is private and needs a token"
    if constants.HF_HUB_OFFLINE:
        return "HF_HUB_OFFLINE is set, so the Hub was not asked"
    if "Timeout" in type(cause).__name__:
        return "the Hub timed out"
    if isinstance(error, errors.EntryNotFoundError) and not isinstance(error, errors.LocalEntryNotFoundError):
        return "its repository has no config.json (for an adapter, name the base model)"
    return f"its config.json could not be fetched: {str(cause).strip().partition(chr(10))[0] or type(cause).__name__}"


def fetch_config(unknown: UnknownModelError) -> str:
    """Brings the model's config.json into the Hub's cache, and returns that cache's folder."""
    try:
        from huggingface_hub import constants, get_hf_file_metadata, hf_hub_download, hf_hub_url
    except ImportError:
        raise UnknownModelError(f"{unknown}; with huggingface_hub installed, it is fetched", unknown.model) from None
    try:
        # Asked once first, since a download would try a silent server again and again, for minutes.
        get_hf_file_metadata(hf_hub_url(unknown.model, "config.json"), timeout=constants.HF_HUB_ETAG_TIMEOUT)
        path = hf_hub_download(unknown.model, "config.json")
    except Exception as error:  # each release's HTTP library has exceptions of its own
        raise UnknownModelError(f"{unknown}; {_reason(error)}", unknown.model) from error
    return str(Path(path).parents[3])  # CACHE/models--ID/snapshots/COMMIT/config.json
