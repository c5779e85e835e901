# deploy/oci takes the memory and the timeout from here.
schema_version: 20180708
name: nodetide
runtime: docker
memory: 1024
# Time to wait for the previous invocation's Lease, and then to watch for a minute.
timeout: 150
