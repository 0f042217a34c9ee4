name: notebook
services:
  notebook:
    host: azure.ai.agent
    project: .
    kind: hosted
    description: Keeps each message as a note in its session's files.
    startupCommand: python main.py
    protocols:
      - protocol: responses
        version: 2.0.0
    container:
      resources:
        cpu: "1"
        memory: 1Gi
    sessionConfiguration:
      idleTimeoutSeconds: 300
