{{- if .Values.serviceMonitor.enabled -}}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "kchurn.metadata" . | nindent 2 }}
    {{- with .Values.serviceMonitor.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  selector:
    matchLabels:
      {{- include "kchurn.labels" . | nindent 6 }}
  endpoints:
    - port: metrics
      interval: {{ .Values.serviceMonitor.interval }}
      # The operator labels a target with its pod's namespace. That would take the place of an object's
      # own. honorLabels would still leave it on series about the whole cluster, such as etcd's size.
      relabelings:
        - action: labeldrop
          regex: namespace
{{- end }}
