"""AgentScope Java's released jars, which Maven fetches once. The benchmark uses them too."""

import hashlib
import re
import subprocess
from pathlib import Path

POM = Path(__file__).with_name("pom.xml")
# The POM's profiles: each version, and the extensions that are tested with it.
EXTENSIONS = {
    "1.0.9": ("git",),
    "1.x": ("git", "mysql", "nacos"),
    "2.x": ("git", "mysql", "postgresql", "nacos"),
}


class ArtifactNotFoundError(Exception):
    """Maven's repository, which may be a partial mirror, does not have a jar."""


def jars_of(version, *extensions):
    """The folder that holds that version, those extensions and their dependencies."""
    pinned = hashlib.sha256(POM.read_bytes()).hexdigest()[:12]
    profiles = ",".join([version, *extensions])
    folder = POM.parents[2] / ".nox" / ".cache" / "java" / pinned / profiles
    if not folder.exists():
        draft = folder.with_name(f"{profiles}.draft")
        maven = ["mvn", "--batch-mode", "--quiet", "--update-snapshots", "--file", POM]
        copy = [f"-P{profiles}", "dependency:copy-dependencies", f"-DoutputDirectory={draft}"]
        done = subprocess.run([*maven, *copy], stdout=subprocess.PIPE, text=True, check=False)
        if done.returncode:
            if absent := re.search(r"Could not find artifact (\S+)", done.stdout):
                raise ArtifactNotFoundError(f"Maven's repository lacks {absent[1]}.")
            raise RuntimeError(done.stdout)
        draft.rename(folder)
    return folder


def available_jars(version):
    """The folder with each extension that Maven can find, and why each other one is missing."""
    jars_of(version)
    missing = {}
    for extension in EXTENSIONS[version]:
        try:
            jars_of(version, extension)
        except ArtifactNotFoundError as error:
            missing[extension] = str(error)
    found = [each for each in EXTENSIONS[version] if each not in missing]
    return jars_of(version, *found), missing
