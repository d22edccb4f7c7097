"""One function of each kind, for the table of engines. A test uses line 5 as a block."""


def function():
    return 1


async def coroutine():
    pass


def factory():
    async def nested():
        pass

    return nested


def generator():
    yield


async def async_generator():
    yield


async def drain():
    async for _ in async_generator():
        pass


def finish(awaitable):
    list(awaitable.__await__())
