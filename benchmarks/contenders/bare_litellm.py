from contextlib import asynccontextmanager

import litellm

from benchmarks.contenders._bare import add_fragment, bare_loop


@asynccontextmanager
async def open_agent(folder, url):
    async def complete(request, deliver):
        pieces, calls = [], []
        async for chunk in await litellm.acompletion(
            model="openai/scripted", api_base=url, api_key="none", **request
        ):
            if not chunk.choices:
                continue
            delta = chunk.choices[0].delta
            if text := delta.content:
                pieces.append(text)
                deliver(text)
            for part in delta.tool_calls or ():
                function = part.function
                add_fragment(calls, part.index, part.id, function.name, function.arguments)
        return "".join(pieces), calls

    yield bare_loop(folder, complete)
