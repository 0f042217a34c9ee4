# Lets an overlay's `images` also set the image that the server gives to sessions.
images:
  - kind: Deployment
    path: spec/template/metadata/annotations/sessions-image
