services:
  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: muster
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      test: ["CMD", "pg_isready", "-h", "127.0.0.1", "-U", "muster"]
      interval: 5s
  api:
    build: .
    environment:
      MUSTER_DATABASE_URL: postgresql://muster@postgres/muster
      PGPASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD}
      MUSTER_ADMIN_TOKEN: ${MUSTER_ADMIN_TOKEN:?set MUSTER_ADMIN_TOKEN}
    ports: ["127.0.0.1:8470:8470"]
    volumes: ["data:/data"]
    depends_on:
      postgres: { condition: service_healthy }
volumes:
  postgres:
  data:
