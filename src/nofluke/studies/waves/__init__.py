"""Volume-preserving attention on sine and cosine."""
