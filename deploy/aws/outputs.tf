output "reconcile_function_name" {
  description = "The scheduled function."
  value       = aws_cloudformation_stack.this.outputs["ReconcileFunctionName"]
}

output "lifecycle_function_name" {
  description = "The function that takes instance events."
  value       = aws_cloudformation_stack.this.outputs["LifecycleFunctionName"]
}

output "dead_letter_queue_url" {
  description = "The queue of events that could not be handled."
  value       = aws_cloudformation_stack.this.outputs["DeadLetterQueueUrl"]
}

output "role_arn" {
  description = "The role that must be in the Kubernetes group nodetide."
  value       = aws_cloudformation_stack.this.outputs["RoleArn"]
}

output "log_group_name" {
  description = "The log group of both functions."
  value       = aws_cloudformation_stack.this.outputs["LogGroupName"]
}
