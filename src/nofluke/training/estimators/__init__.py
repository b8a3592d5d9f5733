"""scikit-learn estimators: fitting and storing them."""
