apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

namespace: tensord
resources: [namespace.yaml, service.yaml, statefulset.yaml]

# Row r of a table lives on shard r mod this. Export the tables before changing it.
replicas:
  - { name: tensord, count: 3 }

images:
  - { name: tensord, newName: tensord, newTag: 0.1.0 }

secretGenerator:
  - name: tensord
    files: [token] # make it with: openssl rand -hex 32 > token
    options:
      disableNameSuffixHash: true # clients outside this kustomization name it too
