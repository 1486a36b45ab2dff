# blobsql with the models of the recipe `objects`, for an application or a worker. It holds no database:
#
#   docker build -t blobsql .
#   docker run -e BLOBSQL_DB=postgresql://... -v ~/Pictures:/photos:ro blobsql ingest /photos --recipe objects
#   docker run -e BLOBSQL_DB=postgresql://... -v /srv/uploads:/srv/uploads:ro blobsql worker --root /srv/uploads
#
# Its commands have been run on Debian 12 with Python 3.11, but the image itself has not been built.
FROM python:3.11-slim-bookworm

ENV HOME=/var/lib/blobsql \
    NUMBA_CACHE_DIR=/var/lib/blobsql/kernels

COPY pyproject.toml constraints.txt README.md LICENSE /src/
COPY blobsql /src/blobsql
COPY grammar /src/grammar
COPY sql /src/sql
RUN pip install --no-cache-dir -c /src/constraints.txt /src \
    && install -d -o nobody /var/lib/blobsql

USER nobody
WORKDIR /var/lib/blobsql
RUN blobsql models --recipe objects
ENV HF_HUB_OFFLINE=1

ENTRYPOINT ["blobsql"]
CMD ["--help"]
