"""`make sandbox`: a real control plane and a mock cloud on loopback, which the tests use too."""
