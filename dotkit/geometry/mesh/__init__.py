"""Triangle meshes and operations on them."""
