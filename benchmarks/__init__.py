"""Measurements of nodetide. `python -m benchmarks` runs them, and each module gives its method.

Unless a module says otherwise, nodetide is the built Lambda artifact on Python 3.13, with its
handler invoked once a minute, and AWS is simulated behind moto's server. The real control plane is
that of tools.sandbox, with etcd reporting watch progress every 5 s.
"""
