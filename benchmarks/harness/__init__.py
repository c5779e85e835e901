"""What the benchmarks run on: the autoscalers as processes, servers, and the figures."""
