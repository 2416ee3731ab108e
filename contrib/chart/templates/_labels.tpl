{{- define "kchurn.labels" -}}
app.kubernetes.io/name: kchurn
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "kchurn.metadata" -}}
name: {{ .Release.Name | quote }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "kchurn.labels" . | nindent 2 }}
{{- end }}
