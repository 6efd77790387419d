"""Run by Hermes' own Python: what it would use for each profile folder named, as JSON. With none, its providers."""

import json
import os
import socket
import sys


def refuse(*arguments, **options):
    raise OSError("only resolving")


def providers():
    from hermes_cli.auth import PROVIDER_REGISTRY
    from hermes_cli.models import _PROVIDER_MODELS
    from providers import list_providers

    found = {"openrouter": {"keys": ["OPENROUTER_API_KEY"], "url_variable": "OPENROUTER_BASE_URL"}}
    for each in PROVIDER_REGISTRY.values():
        if each.auth_type == "api_key" and each.id != "copilot":  # Its key is a login's token.
            keys = [name for name in each.api_key_env_vars if each.id != "anthropic" or name.endswith("_KEY")]
            found[each.id] = {"keys": keys, "url_variable": each.base_url_env_var}
    aliases = {profile.name: profile.aliases for profile in list_providers()}
    for name, facts in found.items():
        facts |= {"aliases": aliases.get(name, []), "models": _PROVIDER_MODELS.get(name, [])}
    return found


def resolve(folder):
    """The steps of `agent_init` that lead to a request's address, key and model."""
    from agent import anthropic_adapter, anthropic_message_convert, model_metadata
    from hermes_cli import config, env_loader, model_normalize, runtime_provider
    from run_agent import AIAgent

    os.environ["HERMES_HOME"] = folder
    env_loader.load_hermes_dotenv(hermes_home=folder)
    runtime, written = runtime_provider.resolve_runtime_provider(), runtime_provider._get_model_config()
    provider, url, model = runtime["provider"], runtime["base_url"], written.get("default") or runtime["model"]
    if provider not in model_normalize._AGGREGATOR_PROVIDERS:
        model = model_normalize.normalize_model_for_provider(model, provider)
    entries = config.get_compatible_custom_providers(config.load_config())
    window = model_metadata.get_model_context_length(model, url, "", written.get("context_length"), provider, entries)
    found = {"url": url, "key": runtime["api_key"], "mode": runtime["api_mode"], "window": window}
    if runtime["api_mode"] == "anthropic_messages":
        agent = type("Agent", (), {"provider": provider, "base_url": url})
        model = anthropic_message_convert.normalize_model_name(model, AIAgent._anthropic_preserve_dots(agent))
        found["max_tokens"] = anthropic_adapter._get_anthropic_max_output(model)
    return {**found, "model": model}


def main(folders):
    socket.getaddrinfo = socket.socket.connect = refuse
    import run_agent  # noqa: F401  (once, for all the children)

    if not folders:
        print(json.dumps(providers()))
    for folder in folders:  # Hermes keeps what it has read in globals, so each profile gets a process.
        if os.fork() == 0:
            try:
                found = resolve(folder)
            except Exception as error:
                found = {"error": repr(error)}
            print(json.dumps(found), flush=True)
            os._exit(0)
        os.wait()


if __name__ == "__main__":
    main(sys.argv[1:])
