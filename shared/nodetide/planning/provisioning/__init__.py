"""Scale-up. `provision.py` serves each source of demand, and `Provisioner` adds the nodes."""
