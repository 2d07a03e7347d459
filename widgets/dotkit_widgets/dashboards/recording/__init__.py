"""From a recording to the cortex.

Check a recording's channels and motion, fit a GLM, and follow haemoglobin on the cortex.
"""
