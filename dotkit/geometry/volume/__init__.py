"""Voxel grids and affine transforms."""
