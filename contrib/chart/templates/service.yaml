apiVersion: v1
kind: Service
metadata:
  {{- include "kchurn.metadata" . | nindent 2 }}
spec:
  selector:
    {{- include "kchurn.labels" . | nindent 4 }}
  ports:
    - name: metrics
      port: {{ .Values.port }}
      targetPort: metrics
