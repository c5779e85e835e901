# From the repository's root: docker build --file=functions/oci/Dockerfile .
FROM fnproject/python:3.12-dev AS build
WORKDIR /source
COPY requirements/oci.txt requirements/oci.txt
RUN python3.12 -m pip install --no-cache-dir --no-compile --no-deps --only-binary=:all: --target=/python -r requirements/oci.txt
COPY shared/nodetide /python/nodetide
COPY functions/oci/func.py /python/func.py
COPY tools/artifacts/trimming.py trimming.py
RUN python3.12 trimming.py /python && chmod -R a+rX /python

FROM fnproject/python:3.12
COPY --from=build /python /python
ENV PYTHONPATH=/python
ENTRYPOINT ["python3.12", "/python/bin/fdk", "/python/func.py", "handle"]
