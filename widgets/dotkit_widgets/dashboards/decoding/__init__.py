"""Decoding what a person sees.

Play a simulated run of high-density DOT, and decode the chequerboard's position by templates.
"""
