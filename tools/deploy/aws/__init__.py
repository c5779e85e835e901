"""Deploys template.yaml with SAM."""
