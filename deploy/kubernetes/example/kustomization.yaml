apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

namespace: tensord
resources: [job.yaml]

images:
  - { name: click-through, newName: click-through, newTag: 0.1.0 }
