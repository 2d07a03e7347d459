"""Where the light goes.

Move a source and a detector over the head, change tissue and engine, and design a montage.
"""
