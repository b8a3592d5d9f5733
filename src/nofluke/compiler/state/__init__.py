"""Find all that a function can reach, notice when it changes, and put it back."""
