"""A project on disk: its params, fingerprints, stored files, stages and DVC."""
