variable "release_dir" {
  description = "The folder of the release, which holds template.yaml and the zips."
  type        = string
}

variable "artifact_bucket" {
  description = "An S3 bucket in the cluster's region, to upload the zips to."
  type        = string
}

variable "cluster_name" {
  description = "The EKS cluster to scale, in the provider's account and region."
  type        = string
}

variable "name" {
  description = "The stack. By default nodetide-<cluster>, with hyphens for underscores."
  type        = string
  default     = null
}

variable "artifact_prefix" {
  description = "The zips' folder in the bucket, ending in a slash. By default the stack's name. Stacks must not share one."
  type        = string
  default     = null
}

variable "tags" {
  description = "Tags for the stack, which passes them on to its resources."
  type        = map(string)
  default     = {}
  nullable    = false
}

variable "autoscaler_args" {
  description = "Cluster Autoscaler's flags and nodetide's own, as one string."
  type        = string
  default     = ""
  nullable    = false
}

variable "extra_group_arns" {
  description = "Auto Scaling groups that may be resized although they lack the cluster's tag."
  type        = list(string)
  default     = []
  nullable    = false
}

variable "image_parameter_arns" {
  description = "Your own Systems Manager parameters that launch templates name as their image."
  type        = list(string)
  default     = []
  nullable    = false
}

variable "cluster_access" {
  description = "AccessEntry creates an access entry. With AwsAuth, you put the role in the group nodetide."
  type        = string
  default     = "AccessEntry"
  nullable    = false
}

variable "subnet_ids" {
  description = "Private subnets to run in."
  type        = list(string)
  default     = []
  nullable    = false
}

variable "security_group_ids" {
  description = "Security groups that may reach the cluster's endpoint. Goes with subnet_ids."
  type        = list(string)
  default     = []
  nullable    = false
}

variable "existing_role_arn" {
  description = "A role to run as. The stack then creates nothing in IAM."
  type        = string
  default     = ""
  nullable    = false
}

variable "permissions_boundary_arn" {
  description = "A permissions boundary for the role that the stack creates."
  type        = string
  default     = ""
  nullable    = false
}

variable "push_auth_secret" {
  description = "The Secrets Manager secret whose text is USER:PASSWORD for --pushgateway."
  type        = string
  default     = ""
  nullable    = false
}

variable "alarm_topic_arn" {
  description = "The SNS topic that alarms notify. Without one, they notify nobody."
  type        = string
  default     = ""
  nullable    = false
}

variable "log_retention_days" {
  description = "How long logs are kept."
  type        = number
  default     = 30
  nullable    = false
}

variable "memory_size" {
  description = "Each function's memory in MB."
  type        = number
  default     = 512
  nullable    = false
}
