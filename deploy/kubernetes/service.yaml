# Headless: shards are not interchangeable, so clients name each, as in tensord-0.tensord.
apiVersion: v1
kind: Service
metadata:
  name: tensord
spec:
  clusterIP: None
  ipFamilyPolicy: PreferDualStack
  # A recovering shard answers 503, which clients retry. A name that is missing would be cached.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: tensord
  ports:
    - { name: http, port: 8470, targetPort: http }
