"""The one hash that fingerprints and keys are made with."""

import hashlib


def short_hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
