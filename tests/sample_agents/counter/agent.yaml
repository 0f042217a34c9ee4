kind: hosted
name: counter
protocols:
  - protocol: invocations
    version: 2.0.0
