"""ProvisioningRequests: which are ours, what each is told, and the pods that each stands for."""
