name: travel
services:
  travel:
    host: azure.ai.agent
    project: .
    kind: hosted
    description: Talks to the traveller, and decides what the specialists are told.
    startupCommand: python travel.py
    protocols:
      - protocol: responses
        version: 2.0.0
    environmentVariables:
      - name: MODEL
        value: ${MODEL}
    metadata:
      calls: itinerary, payment
  itinerary:
    host: azure.ai.agent
    project: .
    kind: hosted
    description: Proposes an itinerary.
    startupCommand: python itinerary.py
    protocols:
      - protocol: responses
        version: 2.0.0
    environmentVariables:
      - name: MODEL
        value: ${MODEL}
  payment:
    host: azure.ai.agent
    project: .
    kind: hosted
    description: Proposes a payment. It charges nothing.
    startupCommand: python payment.py
    protocols:
      - protocol: responses
        version: 2.0.0
