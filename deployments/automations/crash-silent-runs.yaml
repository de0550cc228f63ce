# A run whose machine died sends no last word. This ends it after three missed heartbeats.
name: synthwright-crash-silent-runs
description: Marks a run as crashed when its heartbeats stop.
trigger:
  type: event
  posture: Proactive
  after: [prefect.flow-run.heartbeat]
  # The wildcard leaves paused runs alone, which a list of final states would not.
  expect: [prefect.flow-run.*]
  match:
    prefect.resource.id: prefect.flow-run.*
  match_related:
    prefect.resource.role: flow
    prefect.resource.name: synthwright-*
  for_each: [prefect.resource.id]
  threshold: 1
  within: 540  # Seconds: three times PREFECT_FLOWS_HEARTBEAT_FREQUENCY's default.
actions:
  - type: change-flow-run-state
    state: CRASHED
    message: No heartbeat. `synthwright rerun` goes on from the last finished step.
