apiVersion: 1

providers:
  - name: Lethegate
    type: file
    options:
      path: /var/lib/grafana/dashboards
