# docker compose -f deploy/compose.yaml up --wait
#
# Other containers connect to kauri:19092, and the host to 127.0.0.1:9092.
name: kauri

services:
  kauri:
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    environment:
      # These three give way together to any listeners that you set, also in a file.
      KAURI_FALLBACK_LISTENERS: INSIDE://:19092,HOST://:9092
      KAURI_FALLBACK_ADVERTISED_LISTENERS: INSIDE://kauri:19092,HOST://127.0.0.1:9092
      KAURI_FALLBACK_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,HOST:PLAINTEXT
      KAURI_TOPICS: orders:3 prices:1:cleanup.policy=compact
    ports:
      # Nobody is authenticated, so only this machine may connect.
      - "127.0.0.1:9092:9092"
    volumes:
      - data:/data
    healthcheck:
      test: ["CMD", "kauri", "health"]
      interval: 2s
      timeout: 10s
      start_period: 5m
    # A stop syncs every partition.
    stop_grace_period: 5m
    restart: unless-stopped
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]

volumes:
  data:
