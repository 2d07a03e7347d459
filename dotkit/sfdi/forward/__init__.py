"""Forward models of diffuse reflectance."""
