# From the repository's root: docker build -f deploy/Dockerfile -t turngate:0.1.0 .
# The base needs glibc, libstdc++, and Python 3.11 to 3.14 as `python3`, with its venv module.
ARG BASE=docker.io/library/python:3.11-slim-bookworm

FROM ${BASE} AS build
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
WORKDIR /source
COPY requirements.lock ./
RUN python3 -m venv /opt/turngate \
 && /opt/turngate/bin/pip install --require-hashes --only-binary :all: --requirement requirements.lock
COPY . ./
# The imports show a base that lacks a shared library now, and not when a policy or tokenizer is first loaded.
RUN /opt/turngate/bin/pip install --no-deps . \
 && /opt/turngate/bin/pip check \
 && /opt/turngate/bin/python -c "import cel_expr_python.cel, jsonschema_rs, re2, tokenizers" \
 && /opt/turngate/bin/pip uninstall --yes pip setuptools

FROM ${BASE}
COPY --from=build /opt/turngate /opt/turngate
# A hub tokenizer is cached under /tmp, the only folder that turngate may need to write to.
ENV PATH=/opt/turngate/bin:/usr/local/bin:/usr/bin:/bin HF_HOME=/tmp/huggingface TURNGATE_HOST=::
USER 65532:65532
EXPOSE 8090
ENTRYPOINT ["turngate"]
CMD ["serve"]
