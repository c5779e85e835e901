"""`make deploy` and `make invoke-remote`. This folder holds what `aws/` and `oci/` share."""
