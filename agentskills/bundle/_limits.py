"""How large a skill may be. The largest published ones use about a tenth of each."""

from agentskills.errors import InvalidSkillError

MAX_MARKDOWN_BYTES = 4 * 2**20
MAX_FRONT_MATTER_CHARS = 64 * 2**10
MAX_METADATA_DEPTH = 20
MAX_METADATA_VALUES = 10_000
MAX_NAME_CHARS = 255
MAX_PATH_CHARS = 500
MAX_FILES = 2_000
MAX_TOTAL_BYTES = 64 * 2**20
MAX_ZIP_BYTES = 72 * 2**20  # Room for a full skill that does not compress.


def check_size(files: int, total_bytes: int) -> None:
    if files > MAX_FILES:
        raise InvalidSkillError(f"The skill has more than {MAX_FILES:,} files.")
    if total_bytes > MAX_TOTAL_BYTES:
        raise InvalidSkillError(f"The skill's files exceed {MAX_TOTAL_BYTES // 2**20} MiB.")


def check_markdown_size(size: int) -> None:
    if size > MAX_MARKDOWN_BYTES:
        raise InvalidSkillError(
            f"SKILL.md exceeds {MAX_MARKDOWN_BYTES // 2**20} MiB.", "Move parts into other files."
        )
