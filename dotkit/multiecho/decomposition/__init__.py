"""PCA, model order estimation and ICA."""
