"""Runnable examples. Run one as a file, or with `-m` from the repository's root."""

import os

# The frameworks read these on import, and this module runs before any example imports one.
_OFFLINE = {
    "ADK_CAPTURE_MESSAGE_CONTENT_IN_SPANS": "false",
    "ADK_EXPERIMENTAL_TELEMETRY": "false",
    "CREWAI_DISABLE_TELEMETRY": "true",
    "CREWAI_DISABLE_VERSION_CHECK": "true",
    "CREWAI_TRACING_ENABLED": "false",
    "LANGSMITH_TRACING": "false",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "true",
    "LITELLM_LOCAL_MODEL_COST_MAP": "true",
    "NO_GCE_CHECK": "true",  # Or Google's client may look for a metadata server.
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "OTEL_SDK_DISABLED": "true",
    "PYDANTIC_AI_NO_BANNER": "1",
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
}
for _name, _value in _OFFLINE.items():
    os.environ.setdefault(_name, _value)
