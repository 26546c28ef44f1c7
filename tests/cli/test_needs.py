from agentskills.cli._install import needs
from agentskills.cli._install.files import Files
from tests.support.helpers import write_skill

TEXT = """Set `CRM_API_KEY`. See [the guide](https://docs.crm.io/start).\r
    curl -H "Authorization: Bearer ${MAIL_TOKEN}" \\\r
        https://mail.crm.io/v1/send https://example.com/x https://$HOST.crm.io https://a.b.${TLD}\r
"""
SCRIPT = """# From https://blog.crm.io/post
url = os.environ.get("CRM_URL", "https://eu.crm.io") + os.getenv('CRM_ORG') + os.environ["HOME"]
env["SET_HERE"] = XML = "http://www.w3.org/2000/svg", "http://schemas.openxmlformats.org/x", "http://localhost:80"
MACRO = '<script:module xmlns:script="http://openoffice.org/2000/script">'
"""


def test_variables_and_domains_are_found_in_instructions_and_scripts():
    contents = {
        "SKILL.md": TEXT,
        "scripts/a.py": SCRIPT,
        "scripts/b.js": 'fetch("https://hooks.chat.dev", process.env.CHAT_ROOM)',
        "references/more.md": "curl https://unread.io $UNREAD_TOKEN",
    }
    files = Files({path: text.encode() for path, text in contents.items()})
    assert needs.variables(files) == [
        "CHAT_ROOM",
        "CRM_API_KEY",
        "CRM_ORG",
        "CRM_URL",
        "MAIL_TOKEN",
    ]
    assert needs.domains(files) == ["eu.crm.io", "hooks.chat.dev", "mail.crm.io"]


def test_add_shows_them(cli, tmp_path):
    write_skill(tmp_path / "source/crm", body=TEXT)
    write_skill(tmp_path / "source/plain")
    printed = cli("add", str(tmp_path / "source")).stdout
    assert printed.count("seems to need") == 2
    assert "seems to need variables (not granted): CRM_API_KEY, MAIL_TOKEN\n" in printed
    assert "seems to need domains (not granted): mail.crm.io\n" in printed
