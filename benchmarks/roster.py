"""Who takes part, and the environment that each one runs in."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).parent.parent
OURS = "agentskills", "agentskills-anthropic", "agentskills-litellm"
US, US_ON_ANTHROPIC, US_ON_LITELLM = OURS
_OPENAI = "openai[aiohttp]==3.76.1", "aiohttp==3.14.5"
_AGENT_OS = "agno[os,agui,sqlite]==3.1.10", "uvicorn==0.58.0", "uvloop==0.23.0"
_LANGCHAIN = (
    "langchain==1.7.1",
    "langchain-core==1.9.6",
    "langchain-openai==1.8.11",
    "langgraph==1.3.6",
)


@dataclass(frozen=True)
class Contender:
    """One without `pins` runs in this environment, and so on the same versions as we do."""

    name: str
    module: str
    pins: tuple[str, ...] = ()
    in_process: bool = True
    options: dict = field(default_factory=dict)
    root: Path = ROOT  # Where its worker finds `benchmarks` and `agentskills`.

    def command(self, folder, url):
        settings = json.dumps([self.module, str(folder), url, self.options])
        return [self.python(), "-m", "benchmarks.worker", settings]

    def python(self):
        """Its interpreter, after installing what is missing."""
        if not self.pins:
            return sys.executable
        home = ROOT / ".nox" / "peers" / self.name
        python, stamp = home / "bin" / "python", home / "installed.txt"
        wanted = "\n".join([sys.version, *self.pins])
        if not (python.exists() and stamp.exists() and stamp.read_text() == wanted):
            print(f"Installing {self.name}", file=sys.stderr)
            shutil.rmtree(home, ignore_errors=True)
            uv = [sys.executable, "-m", "uv", "--quiet"]
            subprocess.run([*uv, "venv", "--python", sys.executable, home], check=True)
            subprocess.run([*uv, "pip", "install", "--python", python, *self.pins], check=True)
            stamp.write_text(wanted)
        return str(python)


def _entry(name, module, *pins, **rest):
    return Contender(name, f"benchmarks.contenders.{module}", pins, **rest)


def _peer(name, module, *pins):
    return _entry(name, module, *pins, *_OPENAI, options={"aiohttp": True})


CONTENDERS = {
    contender.name: contender
    for contender in (
        _entry(US, "ours"),
        _entry(US_ON_ANTHROPIC, "ours", in_process=False, options={"adapter": "AnthropicModel"}),
        _peer("agno", "agno", "agno==3.1.10"),
        _peer("strands-agents", "strands", "strands-agents[openai]==1.70.0"),
        _peer("openai-agents", "openai_agents", "openai-agents==0.28.0"),
        _peer("pydantic-ai", "pydantic_ai", "pydantic-ai-slim[openai]==2.81.0"),
        _peer("agentscope", "agentscope", "agentscope==2.0.11"),
        _peer("langchain", "langchain", *_LANGCHAIN),
        _entry("aiohttp", "bare_aiohttp", in_process=False),
        _entry(US_ON_LITELLM, "ours", in_process=False, options={"litellm": True}),
        _entry("litellm", "bare_litellm", in_process=False),
    )
}
PEERS = [name for name, contender in CONTENDERS.items() if contender.pins]

US_SERVED = _entry(US, "ours_served", options={"path": "/ag-ui"})
US_DETACHED = _entry(f"{US}, detached", "ours_served", options={"path": "/ag-ui?detach=true"})
RELAY = _entry("relay", "bare_relay", options={"path": "/"})
AGENT_OS = _entry("AgentOS", "agno_os", *_AGENT_OS, *_OPENAI, options={"path": "/agui"})


def quiet_environment():
    """No keys, proxies or settings of the caller's; all telemetry and tracing off."""
    return {
        **{name: os.environ[name] for name in ("PATH", "HOME", "TMPDIR") if name in os.environ},
        "AGNO_TELEMETRY": "false",
        "AWS_EC2_METADATA_DISABLED": "true",
        "DO_NOT_TRACK": "1",
        "HF_HUB_OFFLINE": "1",
        "LANGCHAIN_TRACING_V2": "false",
        "LANGSMITH_TRACING": "false",
        "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
        "LITELLM_LOCAL_MODEL_COST_MAP": "True",
        "LITELLM_MODE": "PRODUCTION",  # Otherwise it reads a .env file.
        "OPENAI_AGENTS_DISABLE_TRACING": "1",
        "OTEL_SDK_DISABLED": "true",
        "PYDANTIC_AI_NO_BANNER": "1",
    }
