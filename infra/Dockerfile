# From the repository's root: docker build --file infra/Dockerfile --tag veilmatch .
# PyPI's torch bundles its CUDA libraries, so the host supplies only the NVIDIA driver.
FROM python:3.14-slim-trixie

# The launcher mounts its token as the host's first user, UID 1000.
RUN useradd --create-home --uid 1000 --shell /bin/bash ray

# Ray's launcher needs ssh and rsync, KubeRay's probes wget, `veilmatch init` git, and Triton,
# which builds some of torch's GPU kernels on first use, a C compiler.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends \
        gcc git libc6-dev openssh-client procps rsync wget \
    && rm -rf /var/lib/apt/lists/*

# Not in a virtual environment: the launcher's login shells reset PATH.
WORKDIR /usr/src/veilmatch
COPY pyproject.toml constraints.txt ./
RUN pip install --no-cache-dir --constraint constraints.txt uv \
    && uv pip install --system --no-cache --compile-bytecode \
        --requirements pyproject.toml --extra pipeline --constraints constraints.txt
COPY . ./
RUN uv pip install --system --no-cache --compile-bytecode --no-deps \
    --build-constraints constraints.txt .

USER 1000:1000
WORKDIR /home/ray
# Without ray_bootstrap_config.yaml, the head queries cloud metadata endpoints.
RUN mkdir .ray .cache && echo '{}' > ray_bootstrap_config.yaml

# Unless the report URL is empty, the head sends an opt-out report.
ENV HOME=/home/ray \
    RAY_AUTH_MODE=token \
    RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL="" \
    DVC_NO_ANALYTICS=1 \
    HF_HUB_DISABLE_TELEMETRY=1 \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64
CMD ["bash"]
