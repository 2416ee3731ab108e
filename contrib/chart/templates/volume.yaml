{{- if and .Values.recorder.enabled .Values.recorder.persistent -}}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "kchurn.metadata" . | nindent 2 }}
spec:
  accessModes: [ReadWriteOnce]
  {{- with .Values.recorder.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests:
      storage: {{ .Values.recorder.volumeGiB }}Gi
{{- end }}
