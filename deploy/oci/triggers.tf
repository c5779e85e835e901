# Resource Scheduler is hourly at best. An alarm that always fires can repeat itself every minute.
# An invocation that comes late or twice is harmless, because of the Lease.
resource "oci_monitoring_alarm" "tick" {
  compartment_id               = var.compartment_id
  metric_compartment_id        = var.compartment_id
  display_name                 = "${var.name}-tick"
  body                         = "Fires all the time by design: it is nodetide's clock. Do not suppress it."
  severity                     = "INFO"
  is_enabled                   = true
  namespace                    = "oci_faas"
  query                        = "FunctionInvocationCount[1d]{resourceId = \"${oci_functions_function.this.id}\"}.grouping().count() >= 0"
  repeat_notification_duration = "PT1M"
  message_format               = "RAW"
  destinations                 = [oci_ons_notification_topic.tick.id]
}

resource "oci_ons_notification_topic" "tick" {
  compartment_id = var.compartment_id
  name           = "${var.name}-tick"
}

locals {
  # The next message is the retry. By default, two hours of failed messages would pile up.
  tick_retry_ms = 60000
}

resource "oci_ons_subscription" "tick" {
  compartment_id = var.compartment_id
  topic_id       = oci_ons_notification_topic.tick.id
  protocol       = "ORACLE_FUNCTIONS"
  endpoint       = oci_functions_function.this.id
  # OCI takes this only in an update, so it is set by the second apply.
  delivery_policy = jsonencode({
    backoffRetryPolicy = { maxRetryDuration = local.tick_retry_ms, policyType = "EXPONENTIAL" }
  })
}

# That alarm needs an invocation in the past day. This supplies the first, and one after an outage.
resource "oci_resource_scheduler_schedule" "starter" {
  compartment_id     = var.compartment_id
  display_name       = "${var.name}-starter"
  action             = "START_RESOURCE"
  recurrence_type    = "CRON"
  recurrence_details = "0 * * * *"
  resources {
    id = oci_functions_function.this.id
  }
}

resource "oci_events_rule" "lifecycle" {
  compartment_id = var.compartment_id
  display_name   = var.name
  is_enabled     = true
  condition = jsonencode({
    eventType = [
      "com.oraclecloud.clustersapi.deletenodepool.begin",
      "com.oraclecloud.computeapi.instancemaintenance",
      "com.oraclecloud.computeapi.instancemaintenance.begin",
      "com.oraclecloud.computeapi.instancemaintenance.end",
      "com.oraclecloud.computeapi.instancepreemptionaction",
      "com.oraclecloud.computeapi.terminateinstance.begin",
    ]
  })
  actions {
    actions {
      action_type = "FAAS"
      function_id = oci_functions_function.this.id
      is_enabled  = true
    }
  }
}
