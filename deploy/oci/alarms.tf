locals {
  ours = "{cluster = \"${var.cluster_id}\"}.groupBy(cluster)"

  alarms = {
    SilenceAlarm = {
      query = "Invocations[10m]${local.ours}.absent(3d)"
      body  = "nodetide has completed no reconcile loop in 10 minutes, so nothing is scaling the cluster."
    }
    ErrorsAlarm = {
      namespace = "oci_faas"
      query     = "FunctionResponseCount[2m]{resourceId = \"${oci_functions_function.this.id}\", responseType = \"Error\"}.grouping().sum() > 0"
      pending   = "PT3M"
      body      = "nodetide's function keeps failing."
    }
    FailedActionsAlarm = {
      query   = "FailedActions[5m]${local.ours}.sum() > 0"
      pending = "PT10M"
      body    = "nodetide keeps failing to resize a pool or drain a node."
    }
    DegradedAlarm = {
      query   = "Degraded[2m]${local.ours}.max() > 0"
      pending = "PT5M"
      body    = "nodetide keeps running without its state ConfigMap or a list of cluster objects."
    }
    InvalidArgsAlarm = {
      query   = "InvalidArgs[2m]${local.ours}.max() > 0"
      pending = "PT5M"
      body    = "nodetide cannot use the ConfigMap of --args-from."
    }
    RepairsStoppedAlarm = {
      query   = "RepairsStopped[2m]${local.ours}.max() > 0"
      pending = "PT5M"
      body    = "nodetide has stopped repairing unhealthy nodes."
    }
    PodWaitAlarm = {
      query = "LongestPodWait[5m]${local.ours}.max() > 900"
      body  = "A pod has been pending for over 15 minutes."
    }
    RolloutStoppedAlarm = {
      query = "StoppedRollouts[5m]${local.ours}.max() > 0"
      body  = "A roll-out has stopped because a new node failed."
    }
    ExcessCostAlarm = {
      query = "ExcessCost[5m]${local.ours}.max() > 0"
      body  = "The nodes cost more than --max-usd-per-hour."
    }
    StuckDrainAlarm = {
      query = "LongestDrain[5m]${local.ours}.max() > 1800"
      body  = "A node has been draining for over 30 minutes."
    }
    StuckHoldAlarm = {
      query = "LongestHold[5m]${local.ours}.max() > 120"
      body  = "Steering has held a Ready node for over 2 minutes."
    }
    DeadLetterAlarm = {
      namespace = "oci_cloudevents"
      query     = "DeliveryFailedEvents[5m]{resourceId = \"${oci_events_rule.lifecycle.id}\"}.grouping().sum() > 0"
      body      = "An instance event could not be delivered to nodetide."
    }
    StandbyAlarm = {
      query   = "Standby[5m]${local.ours}.min() > 0"
      pending = "PT60M"
      body    = "nodetide has been on standby or in a dry run for an hour."
    }
    PausedAlarm = {
      query   = "OpenEndedPauses[5m]${local.ours}.min() > 0"
      pending = "PT60M"
      body    = "A pause has lasted an hour, and does not end within a day."
    }
  }

  alarm_topic_id = coalesce(var.alarm_topic_id, one(oci_ons_notification_topic.alarms[*].id))
}

resource "oci_ons_notification_topic" "alarms" {
  count          = var.alarm_topic_id == null ? 1 : 0
  compartment_id = var.compartment_id
  name           = "${var.name}-alarms"
}

resource "oci_monitoring_alarm" "on_call" {
  for_each              = local.alarms
  compartment_id        = var.compartment_id
  metric_compartment_id = var.compartment_id
  display_name          = "${var.name}-${each.key}"
  body                  = "${each.value.body} See the log group ${var.name}."
  severity              = "CRITICAL"
  is_enabled            = true
  namespace             = try(each.value.namespace, "nodetide")
  query                 = each.value.query
  pending_duration      = try(each.value.pending, "PT1M")
  message_format        = "ONS_OPTIMIZED"
  destinations          = [local.alarm_topic_id]
}
