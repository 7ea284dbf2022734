"""What the cache raises, and where it warns."""

import logging

# Not `warnings`: under `-W error` a warning would cost the user's call.
log = logging.getLogger("cacheprobe.prompt_cache")


class FormatError(ValueError):
    """A file or store is damaged, is not a prompt cache, or comes from a newer release."""


class StoreError(OSError):
    """A tier could not be opened, or could not do work that must not be skipped."""


def missing_extra(store: str, extra: str) -> ImportError:
    return ImportError(
        f"{store} needs cacheprobe[{extra}]; in the checkout, run: pip install '.[{extra}]'"
    )
