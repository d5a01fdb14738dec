FROM python:3.12-slim AS build
WORKDIR /src
COPY pyproject.toml README.md ./
COPY app app
COPY migrations migrations
RUN python -m venv /opt/muster && /opt/muster/bin/pip install --no-cache-dir '.[server,postgres]'

FROM python:3.12-slim
RUN useradd --system --uid 10001 --create-home muster \
    && install -d -o muster -g muster -m 0700 /data /files /cluster
COPY --from=build /opt/muster /opt/muster
ENV PATH=/opt/muster/bin:$PATH MUSTER_DATA_DIR=/data MUSTER_HOST=0.0.0.0
USER muster
EXPOSE 8470
ENTRYPOINT ["muster"]
CMD ["serve"]
