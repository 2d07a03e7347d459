"""SFDI with error bars.

See what precision a choice of spatial frequencies allows, and read maps beside their uncertainty.
"""
