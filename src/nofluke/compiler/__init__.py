"""Makes a plain PyTorch step fast: record it, lower it, and run it for many replicates at once.

It imports nothing else of nofluke. docs/compiler.md explains how it works.
"""
