"""The roots of polynomials, from a sequence-to-sequence LSTM."""
