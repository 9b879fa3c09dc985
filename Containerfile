# gpunode, for running in a pod: docker build --file Containerfile --tag gpunode .
# Another BASE needs Python 3.11 or later with pip, libstdc++, sh, sleep and nsenter.
ARG BASE=docker.io/library/python:3.11-slim
FROM $BASE

# The dependencies, at their locked versions, in a layer that outlasts a change of gpunode.
# The official images leave Python's own library to be compiled at run time, which a read-only root cannot keep.
COPY pyproject.toml requirements-dev.txt /usr/src/gpunode/
RUN cd /usr/src/gpunode && command -v nsenter \
    && python3 -m compileall -q "$(python3 -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')" \
    && python3 -m venv --without-pip /opt/gpunode \
    && python3 -c 'import sys, tomllib; print(*tomllib.load(sys.stdin.buffer)["project"]["dependencies"], sep="\n")' \
        <pyproject.toml >requirements.txt \
    && python3 -m pip --python /opt/gpunode/bin/python install --no-cache-dir \
        --constraint requirements-dev.txt --requirement requirements.txt hatchling \
    && /opt/gpunode/bin/pyinfra --version

ENTRYPOINT ["gpunode"]

COPY . /usr/src/gpunode/
RUN python3 -m pip --python /opt/gpunode/bin/python install --no-cache-dir --no-deps --no-build-isolation /usr/src/gpunode \
    && ln -s /opt/gpunode/bin/gpunode /opt/gpunode/bin/pyinfra /usr/local/bin
