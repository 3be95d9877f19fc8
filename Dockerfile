FROM python:3.13-slim

WORKDIR /opt/node-engine
COPY pyproject.toml requirements.lock README.md LICENSE ./
COPY src src
RUN pip install --no-cache-dir -c requirements.lock '.[postgres,dask,mcp,otel]' && useradd --create-home engine

USER engine
WORKDIR /home/engine
EXPOSE 8000

# Mount your flows at /flows. The service refuses to start on this address without NODE_ENGINE_TOKEN.
CMD ["node-engine", "serve", "/flows", "--host", "0.0.0.0"]
