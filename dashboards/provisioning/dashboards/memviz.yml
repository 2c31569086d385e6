# Copy fleet.json, job.json and process.json to this path.
apiVersion: 1
providers:
  - name: memviz
    folder: memviz
    type: file
    options:
      path: /var/lib/grafana/dashboards/memviz
