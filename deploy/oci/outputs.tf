output "function_id" {
  description = "The function. To the cluster, this is its user name."
  value       = oci_functions_function.this.id
}

output "invoke_endpoint" {
  description = "Where the function is called."
  value       = oci_functions_function.this.invoke_endpoint
}

output "dynamic_group_id" {
  description = "The dynamic group, if the module created it."
  value       = one(oci_identity_dynamic_group.this[*].id)
}

output "iam" {
  description = "The dynamic group and the policy, for an administrator to create when create_iam is false."
  value       = { dynamic_group = var.name, matching_rule = local.matching_rule, statements = local.statements }
}

output "alarm_topic_id" {
  description = "The topic that alarms notify."
  value       = local.alarm_topic_id
}

output "tick_subscription" {
  description = "The subscription that delivers the scheduled invocations, and how long it should retry one."
  value       = { id = oci_ons_subscription.tick.id, max_retry_ms = local.tick_retry_ms }
}

output "variables" {
  description = "The deployed values, which `make deploy` reuses for variables that you leave out."
  sensitive   = true
  value = {
    alarm_topic_id             = var.alarm_topic_id
    autoscaler_args            = var.autoscaler_args
    cluster_id                 = var.cluster_id
    compartment_id             = var.compartment_id
    create_iam                 = var.create_iam
    image                      = var.image
    log_retention_days         = var.log_retention_days
    memory_mb                  = var.memory_mb
    name                       = var.name
    network_compartment_id     = var.network_compartment_id
    network_security_group_ids = var.network_security_group_ids
    push_auth                  = var.push_auth
    region                     = var.region
    subnet_ids                 = var.subnet_ids
    tag_namespaces             = var.tag_namespaces
    tenancy_id                 = var.tenancy_id
  }
}
