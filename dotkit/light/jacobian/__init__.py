"""The sensitivity matrix (Jacobian) from fluence fields."""
