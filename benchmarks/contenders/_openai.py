import openai


def client(url, aiohttp):
    """OpenAI's client. Its aiohttp transport is a little quicker to use, and slower to import."""
    http = openai.DefaultAioHttpClient() if aiohttp else None
    return openai.AsyncOpenAI(base_url=url, api_key="none", http_client=http)
