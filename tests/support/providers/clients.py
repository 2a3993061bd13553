"""Each framework's own client for a `Provider`, with retries off.

`cache=True` turns on the framework's prompt-cache setting. Only Anthropic needs one. Other
options go to the client. Imports wait for the call, since no environment has every framework.
"""

_KEY = "test-key"
_MAX_TOKENS = 1024
_CACHE = {"cache_control": {"type": "ephemeral"}}


def _options(provider, url="base_url"):
    path = "" if provider.dialect == "anthropic" else "/v1"
    return {url: provider.url + path, "api_key": _KEY, "max_retries": 0}


def sdk(provider, *, asynchronous=False):
    if provider.dialect == "anthropic":
        from anthropic import Anthropic, AsyncAnthropic

        return (AsyncAnthropic if asynchronous else Anthropic)(**_options(provider))
    from openai import AsyncOpenAI, OpenAI

    return (AsyncOpenAI if asynchronous else OpenAI)(**_options(provider))


def send(provider, messages, *, cache=False, stream=False, **options):
    """Send plain dicts through the provider's SDK, and return the dicts to append to them."""
    options["model"] = provider.model
    with sdk(provider) as client:
        if provider.dialect == "anthropic":
            api, final = client.messages, "get_final_message"
            options |= {"messages": messages, "max_tokens": _MAX_TOKENS}
            if cache:
                options |= _CACHE
        elif provider.dialect == "responses":
            api, final = client.responses, "get_final_response"
            options["input"] = messages
        else:
            api, final = client.chat.completions, "get_final_completion"
            options["messages"] = messages
        if stream:
            with api.stream(**options) as events:
                answer = getattr(events, final)()
        else:
            answer = api.create(**options)
    answer = answer.model_dump(exclude_none=True, warnings=False)
    if provider.dialect == "anthropic":
        return [{"role": "assistant", "content": answer["content"]}]
    return answer.get("output") or [answer["choices"][0]["message"]]


def langchain(provider, *, cache=False, **options):
    """An agent may use `AnthropicPromptCachingMiddleware` instead of `cache`."""
    options = _options(provider) | {"model": provider.model} | options
    if provider.dialect == "anthropic":
        from langchain_anthropic import ChatAnthropic

        settings = dict(_CACHE) if cache else {}
        return ChatAnthropic(max_tokens=_MAX_TOKENS, model_kwargs=settings, **options)
    from langchain_openai import ChatOpenAI

    return ChatOpenAI(use_responses_api=provider.dialect == "responses", **options)


def llamaindex(provider, *, cache=False, **options):
    options["model"] = provider.model
    if provider.dialect == "anthropic":
        from llama_index.llms.anthropic import Anthropic

        # Its `cache_idx=-1` marks every message, and the API refuses a fifth mark.
        settings = dict(_CACHE) if cache else {}
        return Anthropic(additional_kwargs=settings, **_options(provider) | options)
    from llama_index.llms.openai import OpenAI, OpenAIResponses

    model = OpenAIResponses if provider.dialect == "responses" else OpenAI
    return model(**_options(provider, "api_base") | options)


def crewai(provider, *, cache=True, **options):
    """CrewAI has no cache setting: its agents always mark their system prompt and their task."""
    from crewai import LLM

    vendor = "anthropic" if provider.dialect == "anthropic" else "openai"
    if provider.dialect == "responses":
        options["api"] = "responses"
    options = _options(provider) | {"max_tokens": _MAX_TOKENS} | options
    return LLM(model=f"{vendor}/{provider.model}", **options)


def pydantic_ai(provider, *, cache=False, **settings):
    """Its OpenAI models need `openai` 3: see `tests/support/openai3.py`."""
    client = sdk(provider, asynchronous=True)
    settings = {"cache": cache, "max_tokens": _MAX_TOKENS} | settings
    if provider.dialect == "anthropic":
        from pydantic_ai.models.anthropic import AnthropicModel
        from pydantic_ai.providers.anthropic import AnthropicProvider

        host = AnthropicProvider(anthropic_client=client)
        return AnthropicModel(provider.model, provider=host, settings=settings)
    from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
    from pydantic_ai.providers.openai import OpenAIProvider

    model = OpenAIResponsesModel if provider.dialect == "responses" else OpenAIChatModel
    return model(provider.model, provider=OpenAIProvider(openai_client=client), settings=settings)


def openai_agents(provider, *, cache=False):
    """Return a model and its settings. Claude needs LiteLLM: see `tests/support/openai3.py`."""
    from agents import ModelSettings, OpenAIChatCompletionsModel, OpenAIResponsesModel

    if provider.dialect == "anthropic":
        from agents.extensions.models.litellm_model import LitellmModel

        model = LitellmModel(f"anthropic/{provider.model}", provider.url, _KEY)
        # The SDK sends Claude's thinking back only if it is asked to reason.
        return model, ModelSettings(reasoning={"effort": "low"}, extra_args=_CACHE if cache else {})
    model = OpenAIResponsesModel if provider.dialect == "responses" else OpenAIChatCompletionsModel
    return model(provider.model, sdk(provider, asynchronous=True)), ModelSettings()


def adk(provider):
    """ADK's cache setting is the `context_cache_config` of an `App`."""
    options = {"model": provider.model, "client": sdk(provider, asynchronous=True)}
    if provider.dialect == "anthropic":
        from google.adk.models.anthropic_llm import AnthropicLlm

        return AnthropicLlm(max_tokens=_MAX_TOKENS, **options)
    from google.adk.integrations.openai import OpenAILlm, OpenAIResponsesLlm

    return (OpenAIResponsesLlm if provider.dialect == "responses" else OpenAILlm)(**options)
