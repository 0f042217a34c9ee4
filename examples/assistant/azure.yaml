name: assistant
services:
  assistant:
    host: azure.ai.agent
    project: .
    kind: hosted
    startupCommand: python main.py
    protocols:
      - protocol: responses
        version: 2.0.0
    env:
      AZURE_AI_MODEL_DEPLOYMENT_NAME: ${MODEL}
