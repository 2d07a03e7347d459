"""Monte Carlo photon transport, native and through MCX."""
