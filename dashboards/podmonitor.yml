# For the Prometheus Operator. Give each pod the label `memviz: enabled`, and its container this:
#
#   ports:
#     - {name: memviz, containerPort: 9464}
#   env:
#     - {name: MEMVIZ_METRICS_PORT, value: "9464"}
#     - {name: MEMVIZ_METRICS_HOST, value: 0.0.0.0}
#     - name: NODE_NAME
#       valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
#     - name: POD_NAME
#       valueFrom: {fieldRef: {fieldPath: metadata.name}}
#     - name: MEMVIZ_JOB_ID
#       valueFrom: {fieldRef: {fieldPath: "metadata.labels['job-name']"}}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: memviz
spec:
  namespaceSelector:
    any: true
  selector:
    matchLabels:
      memviz: enabled
  podMetricsEndpoints:
    - port: memviz
      path: /metrics/all  # every rank and worker in the pod
      interval: 15s
      honorLabels: true
      filterRunning: false  # or a pod that is killed would vanish, and no alert could fire
      relabelings:
        - {action: drop, sourceLabels: [__meta_kubernetes_pod_phase], regex: Pending|Succeeded}
        - {targetLabel: job, replacement: memviz}
        - {targetLabel: host, sourceLabels: [__meta_kubernetes_pod_node_name]}
