"""The sources of demand: each finds what needs nodes, and hands it to the `Provisioner`."""
