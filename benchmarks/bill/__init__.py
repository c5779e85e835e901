"""Measures the hourly bill after a burst of pods, on the real scheduler and controllers.

`nodetide run` starts with empty groups, once every pod of the burst's Deployments exists; waits
count from that start. Each figure is a mean over the seeds, and a bill is a multiple of the linear
program's lower bound.

Two DaemonSets each request 0.1 CPU and 128 MiB, which the bound allows for. One is critical and
tolerates everything. The other is ordinary, so pending pods can take its place, which lowers the
services' bill slightly.

A node registers 1 s after its launch, and is NotReady for at least 5 s (--not-ready), or 1 s while
settling. One turns Ready every 0.25 s, in random order. Real nodes take far longer. A node that is
launched after another is Ready belongs to a later wave.

The phases:

- burst: default flags, until every pod runs. Cluster Autoscaler gets --expander=least-waste.
- settled: then `phases.SETTLING_FLAGS`, until ten loops change nothing.
- half: the Deployments lose a random half of the pods, and the cluster settles again.
- savings: before each settling, `nodetide savings` forecasts the bill with the same flags.
- steered: the burst on a new cluster, with --steer-placement.

For a quick look: make bench ARGS="bill --bursts services-spread --phases settled --seeds 1".
--checkout FOLDER measures another version of nodetide.
"""
