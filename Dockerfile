FROM python:3.11-slim AS build
# `gpu` brings the CUDA libraries, so that the host needs only the driver and NVIDIA's container toolkit.
ARG EXTRAS=cluster
WORKDIR /source
COPY . .
RUN python -m venv /opt/optserve && /opt/optserve/bin/pip install --no-cache-dir -c constraints.txt ".[$EXTRAS]"

FROM python:3.11-slim
# A new named volume takes the owner of the folder that it is mounted on.
RUN useradd --uid 10001 --create-home optserve \
    && install -d -o optserve -g optserve -m 700 /var/lib/optserve /var/cache/optserve
COPY --from=build /opt/optserve /opt/optserve
# Kernels are compiled for the processor that runs them, so they are cached at run time, not built in.
ENV PATH=/opt/optserve/bin:$PATH \
    NUMBA_CACHE_DIR=/var/cache/optserve \
    CUPY_CACHE_DIR=/var/cache/optserve/cupy \
    OPTSERVE_HOME=/var/lib/optserve
# By number, which is how Kubernetes tells that it is not root.
USER 10001
WORKDIR /home/optserve
EXPOSE 8000
ENTRYPOINT ["optserve"]
CMD ["serve", "--host", "0.0.0.0"]
