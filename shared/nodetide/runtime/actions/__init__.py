"""Carries out the actions of a plan, on the cluster and on the cloud."""
