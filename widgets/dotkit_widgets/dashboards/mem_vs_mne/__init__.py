"""MEM against minimum norm.

Click the cortex under the array to simulate a generator, and compare the two reconstructions.
"""
