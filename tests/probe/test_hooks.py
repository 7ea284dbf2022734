import asyncio

import httpx2

from cacheprobe.probe.hooks import when_read


def test_leaving_an_async_body_closes_the_transports_iterator_at_once():
    closed, bodies = [], []

    class Body(httpx2.AsyncByteStream):
        async def __aiter__(self):
            try:
                yield b"a"
                yield b"b"
            finally:
                closed.append(True)

    async def leave_early():
        response = httpx2.Response(200, stream=Body())
        when_read(response, lambda body: bodies.append(body()))
        chunks = response.aiter_raw()
        await anext(chunks)
        await chunks.aclose()
        return closed.copy()  # Before the event loop can clean up for us.

    assert (asyncio.run(leave_early()), bodies) == ([True], [b"a"])
