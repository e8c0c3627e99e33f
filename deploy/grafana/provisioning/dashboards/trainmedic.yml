apiVersion: 1
providers:
  - name: trainmedic
    folder: trainmedic
    type: file
    options:
      path: $TRAINMEDIC_DASHBOARDS
