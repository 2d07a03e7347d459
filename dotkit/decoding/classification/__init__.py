"""Template matching and its scikit-learn estimator."""
