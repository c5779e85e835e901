"""What `nodetide demo` and `nodetide invoke --demo` run: simulated clusters, with no account."""
