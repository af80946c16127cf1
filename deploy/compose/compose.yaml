# tensord, watched by Prometheus and Grafana. docs/deployment.md tells how to make the secrets.
name: tensord

x-service: &service
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  tensord:
    <<: *service
    build: ../..
    read_only: true
    environment:
      TENSORD_TOKEN_FILE: /run/secrets/token
    secrets: [token]
    ports: ["127.0.0.1:8470:8470"]
    volumes: ["data:/data"]
    stop_grace_period: 5m # stopping saves a snapshot

  prometheus:
    <<: *service
    image: prom/prometheus:v3.5.0
    secrets: [token]
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./alerts.yml:/etc/prometheus/alerts.yml:ro
      - prometheus:/prometheus

  grafana:
    <<: *service
    image: grafana/grafana:12.1.0
    environment:
      GF_SECURITY_ADMIN_PASSWORD__FILE: /run/secrets/grafana-password
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/tensord.json
    secrets: [grafana-password]
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./grafana/datasource.yml:/etc/grafana/provisioning/datasources/tensord.yml:ro
      - ./grafana/provider.yml:/etc/grafana/provisioning/dashboards/tensord.yml:ro
      - ./grafana/dashboard.json:/etc/grafana/dashboards/tensord.json:ro
      - grafana:/var/lib/grafana

secrets:
  token:
    file: secrets/token
  grafana-password:
    file: secrets/grafana-password

volumes:
  data:
  prometheus:
  grafana:
