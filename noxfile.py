import os
import shutil
from pathlib import Path

import nox

nox.options.default_venv_backend = "uv"
nox.options.reuse_venv = "yes"
nox.options.sessions = ["lint", "page", "docs", "tests", "wheel"]

PROJECT = nox.project.load_toml("pyproject.toml")
MAX_PRIVATE_ACCESSES = 87  # ruff's SLF001 in the package. Lower it when the count falls.


def install(session, extras, *groups):
    session.install("-e", f".[{extras}]", *nox.project.dependency_groups(PROJECT, *groups))


@nox.session
def lint(session):
    """ruff, strict mypy, the import layers, and the limit on uses of private names."""
    install(session, "all,local", "lint")
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    session.run("mypy")
    session.run("lint-imports")
    command = "ruff check --select SLF001 --exit-zero --quiet --output-format concise agentskills"
    found = session.run(*command.split(), silent=True) or ""
    if (count := found.count("SLF001")) > MAX_PRIVATE_ACCESSES:
        session.error(
            f"{found}{count} uses of another object's private name, and the limit is "
            f"{MAX_PRIVATE_ACCESSES}. Give the owner of that state a method instead."
        )


@nox.session(venv_backend="none")
def page(session):
    """The chat page's JavaScript and CSS: Biome, and TypeScript's strict checks. Needs Node.js."""
    if not shutil.which("npx") and not os.environ.get("AGENTSKILLS_TEST_NO_SKIPS"):
        session.skip("npx is not installed")
    session.run("npx", "--yes", "@biomejs/biome@2.6.11", "check", "--error-on-warnings")
    session.run("npx", "--yes", "--package=typescript@7.1.2", "tsc", "-p", "jsconfig.json")


@nox.session
def docs(session):
    """The manual and the API reference, as a site in build/site. A broken link fails it."""
    session.install(*nox.project.dependency_groups(PROJECT, "docs"))
    session.run("mkdocs", *(session.posargs or ["build"]), env={"NO_MKDOCS_2_WARNING": "1"})


@nox.session
def tests(session):
    """The test suite. Arguments after -- go to pytest, which then runs in one process."""
    install(session, "all,local", "test")
    # Much of the time is spent waiting for servers and subprocesses. A file's tests share those.
    # xdist would run the files with the fewest tests last, and those are the slowest.
    in_parallel = ["-n", "4", "--dist", "loadfile", "--no-loadscope-reorder"]
    session.run("pytest", *(session.posargs or in_parallel))


@nox.session
def wheel(session):
    """The built wheel, used from an empty environment. For every form: -- --matrix 3.11 3.15."""
    session.install("uv")
    session.run("python", "-m", "tests.install", *session.posargs)


@nox.session
def oldest(session):
    """The test suite on the lowest version of each dependency that pyproject.toml allows."""
    groups = nox.project.dependency_groups(PROJECT, "test")
    session.install("--resolution=lowest-direct", "-e", ".[all,local]", *groups)
    session.run("pytest", *session.posargs)


@nox.session
def mysql(session):
    """The tests that use MariaDB, on real MySQL from conda-forge. Needs micromamba."""
    install(session, "all", "test")
    prefix = Path(session.cache_dir, "mysql").resolve()
    if not (prefix / "bin/mysqld").exists():
        create = ["create", "-y", "-p", str(prefix), "-c", "conda-forge", "mysql-server"]
        session.run("micromamba", *create, external=True)
    folders = ["tests/sessions", "tests/repositories", "tests/registry"]
    session.run(
        *["python", "-m", "pytest", "-p", "tests.support.mariadb"],
        *["-k", "mysql or released or statements", *(session.posargs or folders)],
        env={"AGENTSKILLS_TEST_MYSQLD": f"{prefix}/bin/mysqld"},
    )


@nox.session
def kubernetes(session):
    """deploy/ and the pods' tests on a real one-node cluster. Needs root; see CONTRIBUTING.md.

    Arguments after -- are a command to run beside the cluster instead.
    """
    install(session, "all", "test")
    cache = Path(session.cache_dir, "kubernetes").resolve()
    if not (cache / "programs/bin/kubelet").exists():
        # The version that node.py was written for.
        parts = [f"kubernetes-{part}=1.34" for part in ("server", "node", "client")]
        create = ["create", "-y", "-p", str(cache / "programs"), "-c", "conda-forge"]
        session.run("micromamba", *create, *parts, "etcd", "cni-plugins", external=True)
    session.run("python", "-m", "tests.deploy.cluster.images", str(cache))
    command = session.posargs or ["pytest", "--timeout=600", "tests/deploy/cluster"]
    path = os.pathsep.join([session.bin, str(cache / "programs/bin"), os.environ["PATH"]])
    node = ["python", "-m", "tests.deploy.cluster.node", str(cache / "images.tar")]
    session.run(*node, *command, env={"PATH": path})


@nox.session
def java(session):
    """Skills exchanged with the real AgentScope Java, 1.x and 2.x. Needs a JDK and Maven."""
    install(session, "all", "test")
    session.run("pytest", "-m", "live", "tests/java", *session.posargs)


@nox.session
def live(session):
    """The embedded model, downloaded on first use, does the README's task and uses a typed tool."""
    install(session, "all,local", "test")
    session.run(
        "pytest",
        "-m",
        "live",
        "-s",
        "tests/test_live.py",
        "tests/models/test_llama_cpp.py",
        *session.posargs,
    )


@nox.session
def bench(session):
    """The figures in docs/performance.md. Arguments after -- choose parts; try -- --help."""
    install(session, "all", "bench")
    session.run("python", "-m", "benchmarks", *session.posargs)
