# Leave this out if Grafana has a Prometheus data source already.
apiVersion: 1
datasources:
  - name: Prometheus
    type: prometheus
    access: proxy
    url: http://localhost:9090
    jsonData:
      timeInterval: 15s  # the scrape interval, which $__rate_interval goes by
