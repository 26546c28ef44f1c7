# The service. Build it from the project's root. To run commands in this same container with
# --workbench, give the workbench's image as BASE.
ARG BASE=debian:trixie-slim
FROM ${BASE}
USER root

# git is for skills that come from a git repository.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates git python3-venv \
    && rm -rf /var/lib/apt/lists/* /var/cache/apt/archives/*.deb
RUN (getent passwd 1000 || useradd --uid 1000 --no-create-home agent) \
    && install --directory --owner 1000 --group 1000 /data

ARG EXTRAS=kubernetes,mcp,postgres,s3,secrets,server,temporal
# The dependencies have a layer of their own, which a change to the code leaves in the cache.
COPY pyproject.toml /src/
RUN python3 -m venv /opt/agentskills \
    && mkdir /src/agentskills && touch /src/README.md /src/agentskills/__init__.py \
    && /opt/agentskills/bin/pip install --no-cache-dir "/src[${EXTRAS}]" uvloop
COPY LICENSE README.md /src/
COPY agentskills /src/agentskills
RUN /opt/agentskills/bin/pip install --no-cache-dir --no-deps --force-reinstall /src

ARG SKILLS=examples/skills
COPY ${SKILLS} /skills

# Sessions, their files and the cache of packages are all below HOME.
ENV PATH=/opt/agentskills/bin:${PATH} HOME=/data AGENTSKILLS_SKILLS=/skills AGENTSKILLS_HOST=0.0.0.0
USER 1000:1000
WORKDIR /data
EXPOSE 8000
ENTRYPOINT ["agentskills"]
CMD ["serve"]
