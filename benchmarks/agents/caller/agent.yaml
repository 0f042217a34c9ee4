kind: hosted
name: caller
metadata:
  calls: echo
protocols:
  - protocol: responses
    version: 2.0.0
