# Build from the repository's root: docker build -f infra/Dockerfile .
# Run it with a key: docker run -e TIDEFEED_SERVER_ADMIN_KEYS ...
FROM python:3.11-slim

COPY pyproject.toml README.md LICENSE /source/
COPY tidefeed /source/tidefeed
# LightGBM needs libgomp.
RUN apt-get update && apt-get install --yes --no-install-recommends libgomp1 && rm -r /var/lib/apt/lists
RUN pip install --no-cache-dir "/source[all]" && rm -r /source \
    && useradd --uid 10001 --create-home tidefeed \
    && install -d -o tidefeed /data

USER 10001
# Compiled kernels go beside the state, so that only a first start waits for them.
ENV NUMBA_CACHE_DIR=/data/kernels
VOLUME /data
EXPOSE 8080
ENTRYPOINT ["tidefeed"]
CMD ["serve", "--data", "/data", "--host", "0.0.0.0"]
