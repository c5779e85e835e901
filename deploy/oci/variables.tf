variable "region" {
  description = "The cluster's region."
  type        = string
}

variable "tenancy_id" {
  description = "The tenancy, which holds the dynamic group and the policy."
  type        = string
}

variable "cluster_id" {
  description = "The OKE cluster to scale."
  type        = string
  validation {
    condition     = startswith(var.cluster_id, "ocid1.cluster.")
    error_message = "cluster_id must be the OCID of a cluster."
  }
}

variable "name" {
  description = "The prefix of every resource's name. It must be unique in the tenancy."
  type        = string
  validation {
    condition     = can(regex("^[A-Za-z][A-Za-z0-9_-]{0,63}$", var.name))
    error_message = "name must be up to 64 letters, digits, hyphens and underscores, a letter first."
  }
}

variable "image" {
  description = "The image built from functions/oci/Dockerfile, with its tag, in this region's registry."
  type        = string
}

variable "compartment_id" {
  description = "The compartment of the cluster and its pools. The function goes there too."
  type        = string
  validation {
    condition     = can(regex("^ocid1\\.(compartment|tenancy)\\.", var.compartment_id))
    error_message = "compartment_id must be the OCID of a compartment."
  }
}

variable "subnet_ids" {
  description = "Subnets to run in. They must reach the cluster's endpoint and OCI's APIs."
  type        = list(string)
  validation {
    condition     = length(var.subnet_ids) > 0
    error_message = "subnet_ids must hold at least one subnet."
  }
}

variable "push_auth" {
  description = "USER:PASSWORD for --pushgateway."
  type        = string
  default     = null
  sensitive   = true
}

variable "autoscaler_args" {
  description = "Cluster Autoscaler's flags and nodetide's own, as one string."
  type        = string
  validation {
    condition     = length(var.autoscaler_args) <= 3800
    error_message = "autoscaler_args must fit in the function's 4 KB of configuration."
  }
}

variable "network_security_group_ids" {
  description = "Network security groups for the function."
  type        = list(string)
  default     = []
}

variable "network_compartment_id" {
  description = "The compartment of the pools' subnets. By default, compartment_id."
  type        = string
  default     = null
}

variable "tag_namespaces" {
  description = "The namespaces of the defined tags that the pools and their instances get."
  type        = list(string)
  default     = ["Oracle-Tags"]
  validation {
    condition     = alltrue([for each in var.tag_namespaces : can(regex("^[^\\s.']{1,100}$", each))])
    error_message = "tag_namespaces must hold names of namespaces, with no periods, spaces or quotes."
  }
}

variable "create_iam" {
  description = "Whether to create the dynamic group and the policy."
  type        = bool
  default     = true
}

variable "alarm_topic_id" {
  description = "The topic that alarms notify. By default, a new one without subscribers."
  type        = string
  default     = null
}

variable "log_retention_days" {
  description = "How long logs are kept."
  type        = number
  default     = 30
  validation {
    condition     = contains([30, 60, 90, 120, 150, 180], var.log_retention_days)
    error_message = "log_retention_days must be 30, 60, 90, 120, 150 or 180."
  }
}

variable "memory_mb" {
  description = "The function's memory in MB. By default, as in func.yaml."
  type        = number
  default     = null
  validation {
    condition     = contains([512, 1024, 2048, 3072], coalesce(var.memory_mb, 512))
    error_message = "memory_mb must be 512, 1024, 2048 or 3072."
  }
}
