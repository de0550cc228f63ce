# Deployments for a work pool, one block for each study. Register them with
#   prefect deploy --all --prefect-file deployments/prefect.yaml
# A worker runs each flow in a new temporary folder, so every path is absolute.
# A run cannot change the `study` and `workspace` that its deployment sets.
name: synthwright
pull: []  # The flows come from the installed package.

deployments:
  - name: labour-survey
    entrypoint: synthwright.flows.run.run_study
    work_pool: {name: synthwright}
    tags: [new run, labour-survey]
    concurrency_limit: 1
    parameters:
      study: /srv/synthwright/studies/labour-survey.yaml
      workspace: /srv/synthwright/workspace
    schedules:
      - cron: 0 6 1 */3 *
        timezone: Europe/Oslo
        parameters: {trigger: schedule}  # So that unchanged data make no new draw.
    triggers:
      - expect: [synthwright.run.requested]
        match: {prefect.resource.id: synthwright.study.labour-survey}
        parameters: {trigger: event, reason: "{{ event.event }}"}

  - name: labour-survey
    entrypoint: synthwright.flows.run.rerun_study
    work_pool: {name: synthwright}
    tags: [rerun, labour-survey]
    parameters:
      study: /srv/synthwright/studies/labour-survey.yaml
      workspace: /srv/synthwright/workspace

  - name: labour-survey
    entrypoint: synthwright.flows.release.release_run
    work_pool: {name: synthwright}
    tags: [publish, labour-survey]
    parameters:
      workspace: /srv/synthwright/workspace

  - name: labour-survey
    entrypoint: synthwright.flows.validation.validate_request
    work_pool: {name: synthwright}
    tags: [validate, labour-survey]
    parameters:
      study: /srv/synthwright/studies/labour-survey.yaml
      workspace: /srv/synthwright/workspace
