"""The one hash that fingerprints and keys are made with."""

import hashlib
from io import BufferedReader


def short_hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def short_hash_of_file(file: BufferedReader) -> str:
    return hashlib.file_digest(file, "sha256").hexdigest()[:16]
