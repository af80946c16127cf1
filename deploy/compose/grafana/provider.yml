apiVersion: 1
providers:
  - name: tensord
    type: file
    options:
      path: /etc/grafana/dashboards
