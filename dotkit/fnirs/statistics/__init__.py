"""The GLM, its contrasts, and tests over subjects."""
