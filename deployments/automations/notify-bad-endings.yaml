# Posts {"text": ...}, which chat services' incoming webhooks accept. The message stays in Prefect.
name: synthwright-notify-bad-endings
description: Calls a webhook when a run ends without a release and needs a person.
trigger:
  type: event
  posture: Reactive
  expect:
    - prefect.flow-run.ThresholdsNotMet
    - prefect.flow-run.BadInput
    - prefect.flow-run.Crashed
    - prefect.flow-run.Failed
  match_related:
    prefect.resource.role: flow
    prefect.resource.name: synthwright-*
  for_each: [prefect.resource.id]
  threshold: 1
actions:
  - type: call-webhook
    block_document_id: $WEBHOOK_BLOCK_ID
    payload: '{"text": {{ ("Synthwright: " ~ event.resource.name ~ " ended as " ~ event.resource["prefect.state-name"]) | tojson }}}'
