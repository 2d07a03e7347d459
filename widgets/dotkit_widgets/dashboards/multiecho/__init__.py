"""Multi-echo denoising.

Inspect each component, change its label, and see at once what that does to the series.
"""
