"""Check a study, and resolve it into what there is to draw, train and compare."""
