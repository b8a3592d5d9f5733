"""From a file to a header and rows of cells."""
